"""Run one case, and say in few words how it went. A crash is an outcome here, not an error."""

import re
import traceback
from pathlib import Path
from typing import NamedTuple

from sim.core.errors import EngineCrash, InputError
from sim.core.result import Result
from sim.runner import run
from sim.scenario.load import parse
from sim.scenario.rules import BadValue
from sim.scenario.schema import Scenario
from sim.search.space import Document

CRASH = "crash"


class Symptom(NamedTuple):
    """Two failures with one symptom count as the same while either is shrunk."""

    kind: str
    place: str = ""
    """For a crash, the file and line."""


class Trial(NamedTuple):
    symptom: Symptom | None = None
    message: str = ""
    """Of the failure; without a result, why the case did not start."""
    result: Result | None = None


def attempt(document: Document, engine: str) -> Trial:
    try:
        scenario = parse(document)
    except BadValue as bad:
        return Trial(message=f"{bad.key}: {bad.cause}")
    return attempt_scenario(scenario, engine)


def attempt_scenario(scenario: Scenario, engine: str) -> Trial:
    try:
        result = run(scenario, engine=engine)
    except EngineCrash as crash:
        return Trial(Symptom(CRASH, crash.place), str(crash))
    except InputError as error:
        return Trial(message=str(error).removeprefix(": "))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        return Trial(Symptom(CRASH, place), f"kvsan crashed: {error!r} ({place})")
    if result.status == "refused":
        return Trial(message=f"refused: {result.refusal}")
    if result.findings:
        return Trial(Symptom(result.findings[0].kind), result.findings[0].message, result)
    return Trial(result=result)


def without_numbers(message: str) -> str:
    return re.sub(r"(?<![\w.])\d[\d,]*(?![\w.]\d)", "N", message)
