"""The fuzzer: hand out batches, keep what reached something new, and shrink each new failure."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

from sim.core.errors import InputError
from sim.core.tokens import stable_hash
from sim.scenario.load import parse
from sim.search.batch import Batch, Harvest, run_batch
from sim.search.causes import Cause
from sim.search.choices import Choices, Tape
from sim.search.corpus import Corpus, lag
from sim.search.failures import Failure, save_failure
from sim.search.generate import generate
from sim.search.listing import with_listed_requests
from sim.search.reduce import Reducer
from sim.search.space import Document, Space
from sim.search.trial import CRASH, Symptom, attempt
from sim.search.workers import Workers, in_order

BATCH_SIZE = 50
HOPELESS_AFTER = 20
"""If no case in this many batches could start, none will."""

SHRINK_SECONDS = 30
FEW_REQUESTS = 2
MAX_SHRINKINGS = 4


class Fuzzer:
    def __init__(
        self, space: Space, seed: int, folder: Path, known: Sequence[Failure] = ()
    ) -> None:
        self.space, self.seed, self._folder = space, seed, folder
        self.failures: list[Failure] = []
        self.known = list(known)
        self.total = Harvest()
        self.seconds = 0.0
        self.interrupted = False
        self.corpus = Corpus()
        self._started = time.time()

    def run(
        self,
        workers: Workers,
        seconds: float,
        cases: int | None = None,
        max_failures: int | None = None,
        progress: Callable[[], None] = lambda: None,
    ) -> None:
        self._started = time.time()
        batches = self._batches(self._started + seconds, cases)
        try:
            for number, harvest in enumerate(in_order(workers, run_batch, batches, lag)):
                self._gather(number, harvest)
                self.seconds = time.time() - self._started
                progress()
                if max_failures and len(self.failures) >= max_failures:
                    break
        except KeyboardInterrupt:
            self.interrupted = True
            for failure in self.failures:  # One was saved, and not yet counted.
                failure.cases = max(1, failure.cases)
        self.seconds = time.time() - self._started
        if not (self.total.cases or self.interrupted):
            raise InputError(f"no case could start: {self.why_skipped()}")

    def why_skipped(self) -> str:
        ((reason, _),) = self.total.skipped.most_common(1) or [("", 0)]
        lead = "most of them like this: " if len(self.total.skipped) > 1 else ""
        return lead + self.total.examples.get(reason, "")

    def to_json(self) -> dict[str, Any]:
        paths = self.total.paths
        return {
            "cases": self.total.cases,
            "failures": [failure.to_json() for failure in self.failures],
            "known": [failure.to_json() for failure in self.known],
            "skipped": self.total.skipped.total(),
            "seed": self.seed,
            "seconds": round(self.seconds, 2),
            "interrupted": self.interrupted,
            "paths": dict(paths),
            "combinations": len(self.corpus),
        }

    def _batches(self, until: float, cases: int | None) -> Iterator[Batch]:
        for number in count():
            size = BATCH_SIZE if cases is None else min(BATCH_SIZE, cases - number * BATCH_SIZE)
            hopeless = number > HOPELESS_AFTER and not self.total.cases
            if size <= 0 or hopeless or (number and time.time() > until):
                return
            parents = self.corpus.parents(number, Random(stable_hash(number, self.seed, 0)))
            yield Batch(self.space, self.seed, number, size, parents, until)

    def _gather(self, number: int, harvest: Harvest) -> None:
        total = self.total
        total.cases += harvest.cases
        total.paths.update(harvest.paths)
        total.skipped.update(harvest.skipped)
        total.examples = harvest.examples | total.examples
        for combination, tape in harvest.combinations.items():
            self.corpus.offer(combination, tape, number)
        for cause, tapes in harvest.failures.items():
            failure = self._explaining(cause)
            if failure is None or self._deserves_another_try(failure):
                failure = self._investigate(cause, tapes[0], failure)
            failure.cases += len(tapes)
            first = total.cases - harvest.cases + harvest.first_case[cause]
            failure.first_case = min(failure.first_case or first, first)

    def _explaining(self, cause: Cause) -> Failure | None:
        return next((old for old in self.known + self.failures if old.cause.explains(cause)), None)

    def _deserves_another_try(self, failure: Failure) -> bool:
        """Shrinking can get stuck, and from another case it may get further."""
        return failure.requests > FEW_REQUESTS and 0 < failure.shrinkings < MAX_SHRINKINGS

    def _investigate(self, cause: Cause, tape: Tape, earlier: Failure | None) -> Failure:
        if earlier is None:  # It is saved at once, in case that shrinking is interrupted.
            case = generate(Choices.seeded(Random(0), tape), self.space)
            self.failures.append(earlier := self._save(case, cause.symptom))
        document = self._shrunk(cause, tape)
        earlier.shrinkings += 1
        if earlier.shrinkings > 1 and len(document["requests"]) >= earlier.requests:
            return earlier
        failure = self._save(document, cause.symptom)
        failure.shrinkings = earlier.shrinkings
        # One with fewer features turns out to be the cause of some that were seen before it.
        for old in list(self.failures):
            if old is earlier or failure.cause.explains(old.cause):
                failure.cases += old.cases
                failure.first_case = min(failure.first_case, old.first_case)
                failure.first_seconds = min(failure.first_seconds, old.first_seconds)
                self._forget(old, keep=failure.path)
        if same := self._explaining(failure.cause):
            same.cases += failure.cases
            self._forget(failure, keep=same.path)
            return same
        self.failures.append(failure)
        return failure

    def _shrunk(self, cause: Cause, tape: Tape) -> Document:
        from sim.search.tapes import shrink_tape  # Hypothesis is slow to import.

        document = shrink_tape(tape, cause, self.space)
        if cause.symptom.kind != CRASH:
            listed = with_listed_requests(parse(document), self.space.engine)["requests"]
            spelled = {**document, "requests": listed or document["requests"]}
            if attempt(spelled, self.space.engine).symptom == cause.symptom:
                document = spelled
        return Reducer(document, cause, self.space, time.monotonic() + SHRINK_SECONDS).reduce()

    def _forget(self, failure: Failure, keep: Path) -> None:
        self.failures = [other for other in self.failures if other is not failure]
        if failure.path not in (keep, *(known.path for known in self.known)):
            with suppress(OSError):
                failure.path.unlink()

    def _save(self, document: Document, symptom: Symptom) -> Failure:
        failure = save_failure(document, symptom, self.space.engine, self._folder)
        failure.first_case, failure.first_seconds = self.total.cases, time.time() - self._started
        return failure
