"""The fuzzer hands out batches, keeps cases that reach something new, and shrinks failures."""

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
from sim.search.batch import Batch, BatchResult, Corpus, lag, run_batch
from sim.search.causes import Cause
from sim.search.failures import Failure, describe_failure, file_stem, write_failure
from sim.search.runner import connector_of
from sim.search.shrink import with_listed_requests
from sim.search.space import Document, Space
from sim.search.trial import CRASH, Symptom, attempt
from sim.search.workers import Workers, in_order
from sim.status import NO_LOAD, Status, Unchecked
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
"""A failure that keeps more than a few requests is shrunk from up to this many of its cases."""


class Fuzzer:
    def __init__(
        self, space: Space, seed: int, folder: Path, known: Sequence[Failure] = ()
    ) -> None:
        self.space, self.seed, self._folder = space, seed, folder
        self.failures: list[Failure] = []
        self.known = list(known)
        self.total = BatchResult()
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
            for number, result in enumerate(self._results(workers, until, cases)):
                self._gather(number, result)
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
            raise CannotCheck("no case could start", self.total.why_skipped)

    @property
    def unchecked(self) -> list[Unchecked]:
        if self.total.undriven:
            return [self.total.undriven]
        if self.failures:
            return []
        if self.total.cases >= self._wanted:
            is_unused = connector_of(self.space.engine) and not self.total.paths["load"]
            advice = "check its options, or pin a layout that it serves with --set"
            return [Unchecked(NO_LOAD.what, advice)] if is_unused else []
        what = f"only {self.total.cases:,} of the {self._wanted:,} cases that a verdict needs ran"
        if self.total.skipped.total() > self.total.cases:
            return [Unchecked(what, f"fix what stops the others: {self.total.why_skipped}")]
        return [Unchecked(what, "give more --seconds or more --cases")]

    @property
    def status(self) -> Status:
        if self.failures:
            return Status.FINDINGS
        return Status.UNCHECKED if self.unchecked else Status.CLEAN

    def to_json(self) -> dict[str, Any]:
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
            "paths": dict(self.total.paths),
            "combinations": len(self.corpus),
            **({"coverage": self.total.coverage.to_json()} if self.total.coverage.files else {}),
        }

    def _results(self, workers: Workers, until: float, cases: int | None) -> Iterator[BatchResult]:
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

    def _gather(self, number: int, result: BatchResult) -> None:
        total, cases_before = self.total, self.total.cases
        total.cases += result.cases
        total.paths.update(result.paths)
        total.skipped.update(result.skipped)
        total.coverage.update(result.coverage)
        total.undriven = total.undriven or result.undriven
        for combination, sequence in result.combinations.items():
            self.corpus.offer(combination, sequence, number)
        for cause, cases in result.failures.items():
            earliest, failure = min(cases), self._explaining(cause)
            if failure is None:  # It is saved at once, in case that shrinking is interrupted.
                self.failures.append(failure := self._save(cases[earliest], cause.symptom))
                failure = self._shrink(failure, cause, cases[earliest])
            elif failure.requests > FEW_REQUESTS and 0 < failure.shrinkings < MAX_SHRINKINGS:
                # Shrinking can get stuck, and from another case it may get further.
                failure = self._shrink(failure, cause, cases[earliest])
            failure.cases += len(cases)
            first = cases_before + earliest
            failure.first_case = min(failure.first_case or first, first)

    def _explaining(self, cause: Cause) -> Failure | None:
        return next((old for old in self.known + self.failures if old.cause.explains(cause)), None)

    def _shrink(self, earlier: Failure, cause: Cause, case: Document) -> Failure:
        """Shrink and save a failing case, and return the failure under which it is counted."""
        from sim.search.shrinker import Shrinker  # Hypothesis is slow to import.

        if time.time() > self._deadline:
            return earlier
        if cause.symptom.kind != CRASH:
            requests = with_listed_requests(parse(case), self.space.engine)["requests"]
            listed = {**case, "requests": requests or case["requests"]}
            if attempt(listed, self.space.engine).symptom == cause.symptom:
                case = listed
        seconds = min(self._deadline - time.time(), SHRINK_SECONDS)
        document = Shrinker(case, cause, self.space, seconds).shrink()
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

    def _forget(self, failure: Failure, keep: Path) -> None:
        self.failures = [other for other in self.failures if other is not failure]
        if failure.path != keep and failure.path in self._created:
            with suppress(OSError):
                failure.path.unlink()

    def _save(self, document: Document, symptom: Symptom) -> Failure:
        path = self._folder / f"{file_stem(symptom.kind, document)}.toml"
        failure = describe_failure(path, document, symptom, self.space.engine)
        failure.first_case, failure.first_seconds = self.total.cases, time.time() - self._started
        if os.path.lexists(path):  # An earlier search left it, and the user may have edited it.
            failure.saved = True
            return failure
        try:
            make_folder(self._folder)
            write_failure(failure, self.space.engine)
            self._created.add(path)
        except WriteError as error:
            self.write_errors = [str(error)]
        return failure
