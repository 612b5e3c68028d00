"""Put a query to an engine's start-up, or find its answer from an earlier time."""

import os
import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from sim.cache import Memo, cache_folder, stamp
from sim.engines.planning.json_files import read_text
from sim.engines.planning.plan import Answer, Query, Wanted
from sim.engines.planning.source import Model, find_model
from sim.engines.real.child import Child, Died, fingerprint, import_path, variables_of
from sim.engines.real.project import Project
from sim.errors import CannotDrive, InputError


@dataclass(frozen=True)
class Planner:
    project: Project
    module: str
    """This module of kvsan's answers in the child process."""
    log_variable: str
    """If this is set, the engine's log is shown."""
    cache_variable: str | None = None
    """This tells the engine where to keep files from one start to the next."""

    def ask(
        self, query: Query, meanwhile: Callable[[], object] = lambda: None
    ) -> tuple[Answer, list[Model]]:
        """Return the answer, and the models that the engine asked for. It may raise `InputError`.

        `meanwhile` is called if there is a start-up to wait for.
        """
        memo = Memo(query, fingerprint(self.project), stamp(files_named(query.words)))
        if known := memo.get():
            answer, digests = known
            models = _found_again(query, list(digests))
            if [model.digest for model in models] == list(digests.values()):
                return answer, models
        child, found = StartUpProcess.of(self, query.gpu), dict[Wanted, Model]()
        meanwhile()
        try:
            child.send(query)
            while isinstance(message := child.receive({}), Wanted):
                try:
                    found[message] = _find(query, message, list(found.values()))
                    child.send(found[message].folder)
                except InputError as error:
                    child.send(error)
        except Died as error:
            what = f"{self.project.title}'s start-up, whose process {error}"
            raise CannotDrive(what, self.project.log_advice) from None
        child.is_in_step = True
        memo.put((message, {wanted: model.digest for wanted, model in found.items()}))
        return message, list(found.values())


class StartUpProcess(Child):
    """An engine reads the card and some variables as it is imported, so each has a process."""

    _latest: ClassVar[tuple[object, "StartUpProcess"] | None] = None

    @classmethod
    def of(cls, planner: Planner, gpu: str) -> "StartUpProcess":
        project = planner.project
        key = planner, import_path(project), gpu, variables_of(project)
        if cls._latest and cls._latest[0] == key and cls._latest[1].is_usable:
            return cls._latest[1]
        if cls._latest:
            cls._latest[1].close()
        log = 2 if os.environ.get(planner.log_variable) else subprocess.DEVNULL
        name = planner.cache_variable
        variables = {name: str(cache_folder(project.package))} if name else {}
        cls._latest = key, cls(project, planner.module, variables, log, gpu)
        return cls._latest[1]


def files_named(words: Sequence[str]) -> list[Path]:
    """List the files that the words name, and those that a `--config` file names in turn."""
    files = _files_among([*words, *(word.partition("=")[2] for word in words)])
    for config in [file for file in files if file.suffix in (".yaml", ".yml")]:
        files += _files_among(re.split(r"[\s\"']+", read_text(config, str(config))))
    return files


def _files_among(words: Sequence[str]) -> list[Path]:
    return [Path(word) for word in words if os.path.isfile(word)]


def _found_again(query: Query, wanted: list[Wanted]) -> list[Model]:
    models: list[Model] = []
    for one in wanted:
        models.append(_find(query, one, models))
    return models


def _find(query: Query, wanted: Wanted, earlier: list[Model]) -> Model:
    """A drafter's folder may also lie beside the target's config."""
    name = wanted.name
    if wanted.is_drafter and earlier and not os.path.exists(name):
        beside = earlier[0].paths[0].parent / name
        name = str(beside) if os.path.exists(beside) else name
    return find_model(name, wanted.revision, query.trusts_remote_code)
