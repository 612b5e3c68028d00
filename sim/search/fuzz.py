"""The fuzzer: hand out batches, keep what reached something new, and shrink each new failure."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from math import inf
from pathlib import Path
from random import Random
from typing import Any

from sim.atomic import make_folder
from sim.config.load import parse
from sim.errors import CannotCheck, WriteError
from sim.search.batch import Batch, Harvest, run_batch
from sim.search.causes import Cause
from sim.search.choices import Choices, Tape
from sim.search.corpus import Corpus, lag
from sim.search.failures import Failure, describe_failure, path_in, write_failure
from sim.search.generate import generate
from sim.search.listing import with_listed_requests
from sim.search.reduce import Reducer
from sim.search.space import Document, Space
from sim.search.trial import CRASH, Symptom, attempt
from sim.search.workers import Workers, in_order
from sim.status import Status, Unchecked
from sim.trace.tokens import stable_hash

BATCH_SIZE = 50
HOPELESS_AFTER = 1000
"""The search gives up once this many cases could not start for every ten that could."""

ENOUGH_CASES = 100
"""A search that is bounded by time is not called clean on fewer cases than this."""
LEAST_CASES = 10
"""No search is called clean on fewer cases than this."""

SHRINK_SECONDS = 30
GRACE_SECONDS = 5
"""What was found last may be shrunk for this long after the search's time is up."""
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
        self.write_errors: list[str] = []
        self._started = self._deadline = time.time()
        self._wanted = ENOUGH_CASES
        self._batches_made = 0
        self._created: set[Path] = set()

    def run(
        self,
        workers: Workers,
        seconds: float,
        cases: int | None = None,
        max_failures: int | None = None,
        progress: Callable[[], None] = lambda: None,
    ) -> None:
        self._started = time.time()
        until = self._started + seconds
        self._deadline = until + GRACE_SECONDS
        if cases:
            self._wanted = max(LEAST_CASES, cases if seconds == inf else min(cases, ENOUGH_CASES))
        try:
            for number, harvest in enumerate(self._harvests(workers, until, cases)):
                self._gather(number, harvest)
                self.seconds = time.time() - self._started
                progress()
                if max_failures and len(self.failures) >= max_failures:
                    break
        except TimeoutError:
            pass  # A worker is still starting, or is deep in one case.
        except KeyboardInterrupt:
            self.interrupted = True
            for failure in self.failures:  # One was saved, and not yet counted.
                failure.cases = max(1, failure.cases)
        self.seconds = time.time() - self._started
        if self.total.skipped and not (self.total.cases or self.interrupted):
            raise CannotCheck("no case could start", self.why_skipped())

    @property
    def unchecked(self) -> list[Unchecked]:
        if self.total.undriven:
            return [self.total.undriven]
        if self.failures or self.total.cases >= self._wanted:
            return []
        what = f"only {self.total.cases:,} of the {self._wanted:,} cases that a verdict needs ran"
        if self.total.skipped.total() > self.total.cases:
            return [Unchecked(what, f"mend what stops the others: {self.why_skipped()}")]
        return [Unchecked(what, "give more --seconds or more --cases")]

    @property
    def status(self) -> Status:
        if self.failures:
            return Status.FINDINGS
        return Status.UNCHECKED if self.unchecked else Status.CLEAN

    def why_skipped(self) -> str:
        ((reason, _),) = self.total.skipped.most_common(1) or [("", 0)]
        lead = "most of them like this: " if len(self.total.skipped) > 1 else ""
        return lead + self.total.examples.get(reason, "")

    def to_json(self) -> dict[str, Any]:
        paths = self.total.paths
        return {
            "status": self.status,
            "unchecked": list(map(asdict, self.unchecked)),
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

    def _harvests(self, workers: Workers, until: float, cases: int | None) -> Iterator[Harvest]:
        """Cases that could not start are made up for, in further rounds."""
        while self._goes_on(until) and (cases is None or self.total.cases < cases):
            batches = self._batches(until, inf if cases is None else cases - self.total.cases)
            yield from in_order(workers, run_batch, batches, lag, self._deadline)

    def _goes_on(self, until: float) -> bool:
        hopeless = self.total.skipped.total() >= HOPELESS_AFTER * (1 + self.total.cases // 10)
        return not hopeless and time.time() <= until

    def _batches(self, until: float, cases: float) -> Iterator[Batch]:
        while cases > 0 and self._goes_on(until):
            number, size = self._batches_made, int(min(BATCH_SIZE, cases))
            self._batches_made, cases = number + 1, cases - size
            parents = self.corpus.parents(number, Random(stable_hash(number, self.seed, 0)))
            yield Batch(self.space, self.seed, number, size, parents, until)

    def _gather(self, number: int, harvest: Harvest) -> None:
        total = self.total
        total.cases += harvest.cases
        total.paths.update(harvest.paths)
        total.skipped.update(harvest.skipped)
        total.examples = harvest.examples | total.examples
        total.undriven = total.undriven or harvest.undriven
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
        if time.time() > self._deadline:
            return earlier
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

        deadline = time.monotonic() + self._deadline - time.time()
        document = shrink_tape(tape, cause, self.space, deadline)
        if cause.symptom.kind != CRASH:
            listed = with_listed_requests(parse(document), self.space.engine)["requests"]
            spelled = {**document, "requests": listed or document["requests"]}
            if attempt(spelled, self.space.engine).symptom == cause.symptom:
                document = spelled
        deadline = min(deadline, time.monotonic() + SHRINK_SECONDS)
        return Reducer(document, cause, self.space, deadline).reduce()

    def _forget(self, failure: Failure, keep: Path) -> None:
        self.failures = [other for other in self.failures if other is not failure]
        if failure.path != keep and failure.path in self._created:
            with suppress(OSError):
                failure.path.unlink()

    def _save(self, document: Document, symptom: Symptom) -> Failure:
        path = path_in(self._folder, document, symptom)
        failure = describe_failure(path, document, symptom, self.space.engine)
        if os.path.lexists(path):  # An earlier search left it, and the user may have edited it.
            failure.saved = True
        else:
            self._write(failure)
        failure.first_case, failure.first_seconds = self.total.cases, time.time() - self._started
        return failure

    def _write(self, failure: Failure) -> None:
        try:
            make_folder(self._folder)
            write_failure(failure, self.space.engine)
            self._created.add(failure.path)
        except WriteError as error:
            self.write_errors = [str(error)]
