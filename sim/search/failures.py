"""Write the failures that a search finds as scenario files, and read those that are known."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import Any

from sim.config.load import load, parse
from sim.config.overrides import assign
from sim.config.write import write_scenario
from sim.faults.plugins import loaded_plugins
from sim.findings import FindingKind
from sim.search.causes import Cause, cause_of
from sim.search.room import needs_of
from sim.search.runner import connector_of, engine_named
from sim.search.space import Document
from sim.search.trial import Symptom, attempt


@dataclass
class Failure:
    cause: Cause
    message: str
    requests: int
    path: Path
    cases: int = 0
    """It counts the cases that this failure explains."""
    first_case: int = 0
    """It is the number of the first of them."""
    first_seconds: float = 0.0
    shrinkings: int = 0
    remedy_refuses: bool = False
    document: Document = field(default_factory=dict)
    saved: bool = False
    """It is false until `path` holds the scenario."""

    @property
    def remedy(self) -> str | None:
        """It is spelled as --set takes it."""
        return self.cause.remedy and f"design.{self.cause.remedy.key}={self.cause.remedy.policy}"

    @property
    def fixed_by(self) -> str:
        return f"{self.remedy}{', which refuses to start' if self.remedy_refuses else ''}"

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.cause.symptom.kind,
            "scenario": str(self.path) if self.saved else None,
            **({} if self.saved else {"document": self.document}),
            "message": self.message,
            "source": self.cause.symptom.place or None,
            "features": sorted(self.cause.features),
            "remedy": self.remedy,
            "remedy_refuses": self.remedy_refuses,
            "requests": self.requests,
            "cases": self.cases,
            "first_case": self.first_case,
            "first_seconds": round(self.first_seconds, 2),
        }


def describe_failure(path: Path, document: Document, symptom: Symptom, engine: str) -> Failure:
    """Make the scenario file of a failure, with the remedy as its fix.

    It has no `[expect]`, so that its replay fails for as long as the fault is there.
    """
    scenario = parse(document)
    cause = cause_of(scenario, symptom, engine)
    message = attempt(scenario, engine).message
    whole, refuses = {**document, "name": path.stem, "description": message}, False
    whole.pop("expect", None)
    if cause.remedy:
        key, _, policy = cause.remedy
        repaired = assign(document, f"design.{key}", policy)
        fixed = attempt(repaired, "builtin")
        whole["fix"] = {"design": {key: policy}}
        least = 1 + max(needs_of(repaired), default=0)
        if fixed.symptom == Symptom(FindingKind.STALL) and scenario.config.num_blocks < least:
            # Shrinking left only as many blocks as it takes to reach the fault.
            whole["fix"]["config"] = {"num_blocks": least}
            fixed = attempt(assign(repaired, "config.num_blocks", least), "builtin")
        refuses = not (fixed.symptom or fixed.result)
    requests = len(document["requests"])
    return Failure(cause, message, requests, path, document=whole, remedy_refuses=refuses)


def file_stem(kind: str, document: Document) -> str:
    """The name follows from the content, so a search that is repeated adds no files."""
    return f"{kind}-{blake2b(repr([document]).encode(), digest_size=4).hexdigest()}"


def write_failure(failure: Failure, engine: str) -> None:
    comment = f"Replay: kvsan {replay_arguments(Path(failure.path.name), engine)}"
    write_scenario(failure.path, failure.document, comment)
    failure.saved = True


def replay_arguments(path: Path, engine: str) -> str:
    words = ["run", str(path), *(["--engine", engine] if engine != "builtin" else [])]
    if project := engine_named(engine).project:
        words += project.releases.arguments()
    if connector := connector_of(engine):
        words += ["--kv-transfer-config", connector]
    return shlex.join(words + [word for name, _ in loaded_plugins() for word in ("--plugin", name)])


def known_failures(
    sources: Iterable[str], engine: str, warn: Callable[[str], None]
) -> list[Failure]:
    """Each source is a scenario or a folder of them."""
    failures = []
    for source in sources:
        for one in sorted(Path(source).glob("*.toml")) if Path(source).is_dir() else [source]:
            scenario = load(one)
            symptom, message, *_ = attempt(scenario, engine)
            if symptom:
                cause, requests = cause_of(scenario, symptom, engine), len(scenario.requests)
                failures.append(Failure(cause, message, requests, Path(one), saved=True))
            else:
                warn(f"--known {one}: it does not fail here, so it explains no failure")
    return failures
