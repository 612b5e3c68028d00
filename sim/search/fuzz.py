"""The fuzzer: hand out batches, keep what reached something new, and shrink each new failure."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

from sim.core.errors import InputError
from sim.core.tokens import stable_hash
from sim.scenario.load import parse
from sim.scenario.write import write_scenario
from sim.search.batch import Batch, Harvest, run_batch
from sim.search.causes import Cause, features_of
from sim.search.choices import Choices, Tape
from sim.search.corpus import Corpus, lag
from sim.search.generate import Document, Space, generate
from sim.search.reduce import Reducer
from sim.search.trial import CRASH, Symptom, attempt
from sim.search.workers import Workers, in_order

BATCH_SIZE = 50
HOPELESS_AFTER = 20
"""If no case in this many batches could start, none will."""


@dataclass
class Failure:
    cause: Cause
    message: str
    requests: int
    path: Path | None
    """None for a known one."""
    cases: int = 0
    first_case: int = 0
    """By the end of the batch in which it was first seen, this many cases had run."""
    first_seconds: float = 0.0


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
        progress: Callable[["Fuzzer"], None] = lambda fuzzer: None,
    ) -> None:
        self._started = time.time()
        batches = self._batches(self._started + seconds, cases)
        try:
            for number, harvest in enumerate(in_order(workers, run_batch, batches, lag)):
                self._gather(number, harvest)
                self.seconds = time.time() - self._started
                progress(self)
                if max_failures and len(self.failures) >= max_failures:
                    break
        except KeyboardInterrupt:
            self.interrupted = True
        self.seconds = time.time() - self._started
        if not (self.total.cases or self.interrupted):
            raise InputError(f"no case could start; {self.why_skipped()}")

    def why_skipped(self) -> str:
        ((reason, times),) = self.total.skipped.most_common(1) or [("", 0)]
        return f"most often ({times:,} times), like this: {self.total.examples.get(reason, '')}"

    def to_json(self) -> dict[str, Any]:
        paths = self.total.paths
        return {
            "cases": self.total.cases,
            "failures": [_entry(failure) for failure in self.failures],
            "known": [_entry(failure) for failure in self.known],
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
            failure = self._explaining(cause) or self._investigate(cause, min(tapes, key=len))
            failure.cases += len(tapes)

    def _explaining(self, cause: Cause) -> Failure | None:
        return next((old for old in self.known + self.failures if old.cause.explains(cause)), None)

    def _investigate(self, cause: Cause, tape: Tape) -> Failure:
        from sim.search.tapes import shrink_tape  # Hypothesis is slow to import.

        # It is saved at once, in case that shrinking is interrupted.
        rough = self._save(generate(Choices.seeded(Random(0), tape), self.space), cause.symptom)
        self.failures.append(rough)
        document = shrink_tape(tape, cause.symptom, self.space)
        failure = self._save(Reducer(document, cause.symptom, self.space).reduce(), cause.symptom)
        failure.first_seconds = rough.first_seconds
        # One with fewer features turns out to be the cause of some that were seen before it.
        for old in [
            old for old in self.failures if old is rough or failure.cause.explains(old.cause)
        ]:
            failure.cases += old.cases
            failure.first_case = min(failure.first_case, old.first_case)
            failure.first_seconds = min(failure.first_seconds, old.first_seconds)
            self._forget(old, keep=failure.path)
        if same := self._explaining(failure.cause):
            self.failures.append(failure)
            self._forget(failure, keep=same.path)
            return same
        self.failures.append(failure)
        return failure

    def _forget(self, failure: Failure, keep: Path | None) -> None:
        self.failures = [other for other in self.failures if other is not failure]
        if failure.path and failure.path != keep:
            with suppress(OSError):
                failure.path.unlink()

    def _save(self, document: Document, symptom: Symptom) -> Failure:
        """The name follows from the content, so that no earlier run's file is overwritten."""
        message = attempt(document, self.space.engine).message
        digest = blake2b(repr(document).encode(), digest_size=4).hexdigest()
        path = self._folder / f"{symptom.kind}-{digest}.toml"
        expect = {} if symptom.kind == CRASH else {"expect": {"finding": symptom.kind}}
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self._folder}: cannot make the folder: {error.strerror}") from None
        write_scenario(path, {"name": path.stem, "description": message, **document, **expect})
        cause = Cause(symptom, features_of(parse(document)))
        seconds = time.time() - self._started
        return Failure(
            cause, message, len(document["requests"]), path, 0, self.total.cases, seconds
        )


def _entry(failure: Failure) -> dict[str, Any]:
    return {
        "kind": failure.cause.symptom.kind,
        "scenario": failure.path and str(failure.path),
        "message": failure.message,
        "features": sorted(failure.cause.features),
        "requests": failure.requests,
        "cases": failure.cases,
        "first_case": failure.first_case,
        "first_seconds": round(failure.first_seconds, 2),
    }
