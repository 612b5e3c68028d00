"""Put a query to vLLM's start-up, or find its answer from an earlier time."""

import os
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar

from sim.cache import Memo, cache_folder, stamp
from sim.engines.real.child import Child, Died, fingerprint, import_path, variables_of
from sim.engines.vllm.planning.json_files import read_text
from sim.engines.vllm.planning.plan import Answer, Query, Wanted
from sim.engines.vllm.planning.source import Model, find_model
from sim.engines.vllm.project import PROJECT
from sim.errors import CannotDrive, InputError


class Planner(Child):
    """vLLM reads the card and some variables as it is imported, so each choice has a process."""

    _latest: ClassVar[tuple[object, "Planner"] | None] = None

    @classmethod
    def of(cls, query: Query) -> "Planner":
        key = import_path(PROJECT), query.gpu, variables_of(PROJECT)
        if cls._latest and cls._latest[0] == key and cls._latest[1].is_usable:
            return cls._latest[1]
        if cls._latest:
            cls._latest[1].close()
        log = 2 if "VLLM_LOGGING_LEVEL" in os.environ else subprocess.DEVNULL
        variables = {"VLLM_CACHE_ROOT": str(cache_folder("vllm"))}
        cls._latest = key, cls(PROJECT, "sim.engines.vllm.planning.meta", variables, log, query.gpu)
        return cls._latest[1]


def files_named(words: Sequence[str]) -> list[Path]:
    """List the files that the words name, and those that a `--config` file names in turn."""
    files = _files_among([*words, *(word.partition("=")[2] for word in words)])
    for config in [file for file in files if file.suffix in (".yaml", ".yml")]:
        files += _files_among(re.split(r"[\s\"']+", read_text(config, str(config))))
    return files


def _files_among(words: Sequence[str]) -> list[Path]:
    return [Path(word) for word in words if os.path.isfile(word)]


def ask(query: Query, meanwhile: Callable[[], object]) -> tuple[Answer, list[Model]]:
    """Return the answer, and the models that vLLM asked for. It may raise `InputError`.

    `meanwhile` is called if there is a start-up to wait for.
    """
    memo = Memo(query, fingerprint(PROJECT), stamp(files_named(query.words)))
    if known := memo.get():
        answer, digests = known
        models = _found_again(query, list(digests))
        if [model.digest for model in models] == list(digests.values()):
            return answer, models
    planner, found = Planner.of(query), dict[Wanted, Model]()
    meanwhile()
    try:
        planner.send(query)
        while isinstance(message := planner.receive({}), Wanted):
            try:
                found[message] = _find(query, message, list(found.values()))
                planner.send(found[message].folder)
            except InputError as error:
                planner.send(error)
    except Died as error:
        raise CannotDrive(f"vLLM's start-up, whose process {error}", PROJECT.log_advice) from None
    planner.is_in_step = True
    memo.put((message, {wanted: model.digest for wanted, model in found.items()}))
    return message, list(found.values())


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
