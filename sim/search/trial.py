"""Run one case of a search. A crash is an outcome here, like any other failure."""

import traceback
from pathlib import Path
from typing import NamedTuple

from sim.config.load import parse
from sim.config.rules import BadValue
from sim.config.schema import Scenario
from sim.errors import CannotDrive, FailsToStart, InputError
from sim.findings import FindingKind
from sim.result import Result
from sim.search.runner import REAL_ENGINES, Options, Watcher, observed_run
from sim.search.runner.summary import NO_REQUESTS
from sim.search.space import Document
from sim.status import NO_LOAD, Status, Unchecked

CRASH = FindingKind.CRASH.value


class Symptom(NamedTuple):
    """Two failures with one symptom count as the same while either is shrunk."""

    kind: str
    place: str = ""
    """It is the engine's file and line, where the finding names them."""


class Trial(NamedTuple):
    symptom: Symptom | None = None
    message: str = ""
    """It describes the failure, or says why the case did not start."""
    result: Result | None = None
    undriven: Unchecked | None = None
    """It is set if the engine might have run this case, and kvsan could not make it."""
    is_refused: bool = False
    broke: Unchecked | None = None
    """It is set if the engine failed as it started, and had no message to say why."""


def attempt(
    case: Document | Scenario, engine: str, watcher: Watcher | None = None, confirms: bool = True
) -> Trial:
    """If it `confirms`, a finding on a real engine counts only once a new one has shown it too."""
    try:
        scenario = case if isinstance(case, Scenario) else parse(case)
    except BadValue as bad:
        return Trial(message=f"{bad.key}: {bad.cause}")
    try:
        result = observed_run(scenario, watcher, Options(engine, is_search=True))
        if confirms and result.findings and result.engine.partition(" ")[0] in REAL_ENGINES:
            seen, result = result.findings[0], observed_run(scenario, None, Options(engine))
            if not result.findings:
                what = f"a {seen.kind} that only a worker that had served other cases showed"
                what += f" ({seen.message})"
                raise CannotDrive(what, "fuzz again with another --seed, to find it in one case")
    except CannotDrive as error:
        return Trial(message=str(error), undriven=error.unchecked)
    except FailsToStart as error:
        return Trial(message=str(error), broke=error.unchecked)
    except InputError as error:
        return Trial(message=str(error).removeprefix(": "))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        return Trial(Symptom(CRASH, place), f"kvsan crashed: {error!r} ({place})")
    if result.status == Status.REFUSED:
        return Trial(message=f"refused: {result.refusal}", is_refused=True)
    if result.findings:
        first = result.findings[0]
        return Trial(Symptom(first.kind, first.source or ""), first.message, result)
    if gaps := unchecked_apart_from_requests(result):
        return Trial(message=f"unchecked: {gaps[0]}")
    return Trial(result=result)


def unchecked_apart_from_requests(result: Result) -> list[Unchecked]:
    """A search makes its own requests, so it is no gap that a run has none, or none that loads."""
    return [entry for entry in result.unchecked if entry not in (NO_REQUESTS, NO_LOAD)]
