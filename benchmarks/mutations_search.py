"""The real fuzzer, watched case by case, and stopped at its first finding."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from sim.errors import InputError
from sim.search.fuzz import Fuzzer
from sim.search.room import has_room
from sim.search.space import Document, Space
from sim.search.trial import CRASH, Trial, attempt
from sim.search.workers import open_workers

HANG = "hang"
HANG_SECONDS = 1.0
"""Of CPU, for one case. A usual one takes a few milliseconds."""
MAX_HANGS = 3


class Hang(BaseException):
    """Not an Exception, which the fuzzer would take for a crash."""


class _Enough(BaseException):
    pass


class Catch(NamedTuple):
    kind: str
    message: str
    cases: int
    seconds: float
    document: Document


@dataclass
class Search:
    finding: Catch | None = None
    breakdown: Catch | None = None
    """The first exception or hang. The search goes on past it, in hope of a finding."""
    clean: list[Document] = field(default_factory=list)


def search(seed: int, budget: int, longer: int | None = None) -> Search:
    """It goes on to `longer` cases while the engine has not broken down."""
    found, started = Search(), time.process_time()
    cases = hangs = 0

    def watched(document: Document, engine: str) -> Trial:
        nonlocal cases, hangs
        if cases >= budget and found.breakdown:
            raise _Enough
        cases += 1
        try:
            with hang_guard():
                trial = attempt(document, engine)
            kind, message = trial.symptom and trial.symptom.kind, trial.message
        except Hang:
            kind, message, hangs = HANG, f"no end after {HANG_SECONDS:g} s", hangs + 1
        if kind is None or (kind == "stall" and not has_room(document)):
            if trial.result and not kind:
                found.clean.append(document)
            return trial
        catch = Catch(kind, message, cases, time.process_time() - started, document)
        if kind in (CRASH, HANG):
            found.breakdown = found.breakdown or catch
        else:
            found.finding = catch
        if found.finding or hangs == MAX_HANGS:
            raise _Enough
        return Trial(message=kind)

    # No failure ever reaches the fuzzer, so it shrinks nothing and writes nothing.
    # The space is not wide, since the independent check of harm follows no transfers.
    fuzzer = Fuzzer(Space({"design.preset": "sound"}), seed, Path())
    with patch("sim.search.batch.attempt", watched), open_workers(1) as workers:
        try:
            with suppress(_Enough):
                fuzzer.run(workers, inf, longer or budget)
        except InputError:  # No case could start.
            if not found.breakdown:
                raise
    return found


@contextmanager
def hang_guard(seconds: float = HANG_SECONDS) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise Hang

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
