"""Take one deployment through vLLM's start-up, and say how far it came."""

import sys
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from vllm.v1.core import kv_cache_utils

from sim.caches.formats import canonical
from sim.engines.planning.command_line import without_secrets
from sim.engines.planning.meta.answering import Finder
from sim.engines.planning.plan import (
    Answer,
    ModelFolder,
    PoolSource,
    Query,
    Stage,
    Wanted,
)
from sim.engines.vllm.planning.meta import (
    arguments,
    engine,
    groups,
    options,
    remote_code,
    tokenizers,
)
from sim.engines.vllm.planning.meta.layers import format_faults
from sim.engines.vllm.planning.meta.refusals import judged
from sim.engines.vllm.planning.meta.scales import Scales, uses_static_scales
from sim.engines.vllm.planning.plan import VllmPlan
from sim.engines.vllm.traits import traits_of
from sim.errors import CannotCheck, CannotDrive, InputError, Refusal


class StartUp:
    def __init__(self, query: Query, find: Finder) -> None:
        self._query, self._ask = query, find
        self._answer, self._progress = Answer(sys.modules["vllm"].__version__), engine.Progress()
        self._folders: dict[str, ModelFolder] = {}
        self._names: dict[str, str] = {}
        self._options: Any = None
        self._config: Any = None
        self._asks_for_trust = False

    def answer(self) -> Answer:
        """It raises `InputError` where vLLM's own answer cannot be had."""
        try:
            self._run()
        except Exception as error:
            self._stopped(error)
        return self._answer

    def _run(self) -> None:
        query, answer = self._query, self._answer
        tokenizers.stand_in()
        answer.flags = arguments.flags()
        self._options = parsed = arguments.parse(query)
        answer.stage, answer.model = Stage.CONFIG, parsed.model
        self._asks_for_trust = parsed.trust_remote_code
        self._config = arguments.configure(parsed, query, self._find)
        answer.stage = Stage.MODEL
        core = engine.start(self._config, query, Scales(self._folders), self._progress)
        answer.stage = Stage.CACHE
        answer.plan = replace(self._plan(), traits=traits_of(core, self._progress.runner))

    def _find(self, wanted: Wanted) -> ModelFolder:
        if wanted.name not in self._folders:
            folder = self._ask(wanted)
            self._folders[folder.path], self._names[folder.path] = folder, wanted.name
            if folder.has_remote_code and (model_type := remote_code.unknown_type(folder)):
                self._do_without_code(wanted.name, model_type)
            return folder
        return self._folders[wanted.name]

    def _do_without_code(self, name: str, model_type: str) -> None:
        if not self._asks_for_trust:
            raise Refusal(
                f"{name} has a class of its own for its config, and needs --trust-remote-code"
            )
        if not self._query.trusts_remote_code:
            remote_code.stand_in_for(model_type)
            self._answer.lacks_remote_code = True

    def _stopped(self, cause: Exception) -> None:
        answer, error = self._answer, judged(cause)
        answer.gpu, answer.weight_bytes = self._query.gpu, self._progress.weight_bytes
        if self._progress.has_model:
            answer.stage = Stage.CACHE
        if isinstance(error, CannotCheck | Refusal) and self._withholds_code():
            raise CannotCheck(
                f"the model without its remote code ({self._in_users_words(error.args[0])})",
                "if you trust that code, give --trust-remote-code to kvsan itself, before the --",
            )
        unknown = next(
            filter(None, map(remote_code.unknown_architecture, self._folders.values())), None
        )
        if isinstance(error, CannotDrive) and unknown:
            error = Refusal(f"neither vLLM {answer.version} nor its transformers knows {unknown}")
        if isinstance(error, CannotDrive) and answer.stage == Stage.FLAGS:
            raise InputError(f"vLLM cannot read the flags: {' '.join(str(cause).split())}")
        if isinstance(error, CannotCheck):
            raise type(error)(self._in_users_words(error.args[0]), error.args[1])
        if isinstance(error, InputError):
            raise error
        assert isinstance(error, Refusal)
        answer.refusal = self._in_users_words(error.args[0])
        answer.source = next(iter(error.args[1:]), None)
        if self._progress.pool:
            with suppress(Exception):
                answer.plan = self._plan()

    def _withholds_code(self) -> bool:
        """Only a model that vLLM could not even read, or does not know, may have needed it."""
        has_code = any(folder.has_remote_code for folder in self._folders.values())
        is_withheld = self._asks_for_trust and not self._query.trusts_remote_code
        return self._answer.lacks_remote_code or (
            has_code and is_withheld and not arguments.models_read
        )

    def _in_users_words(self, message: str) -> str:
        for path, name in self._names.items():
            message = message.replace(path, name)
        return without_secrets(message)

    def _plan(self) -> VllmPlan:
        config, progress = self._config, self._progress
        pool, stages, caches = progress.pool, progress.stages, progress.caches
        theirs, cache_config = groups.groups_of(pool), config.cache_config
        specs = {name: spec for group in theirs for name, spec in groups.specs_of(group).items()}
        sized = zip_longest(theirs, stages[0].kernel_block_sizes[: len(theirs)])
        described = tuple(groups.describe(group, caches, size) for group, size in sized)
        tokens, concurrency = (
            kv_cache_utils.get_kv_cache_capacity(config, pool) if theirs else (0, 0)
        )
        tightest = min(stages, key=lambda stage: stage.room_bytes)
        is_given = cache_config.num_gpu_blocks_override or cache_config.kv_cache_memory_bytes
        measured = PoolSource.LOG if self._query.measured else PoolSource.ESTIMATE
        return VllmPlan(
            architecture=config.model_config.architecture,
            version=self._answer.version,
            device=self._query.gpu,
            dtype=canonical(str(config.model_config.dtype).removeprefix("torch.")),
            groups=described,
            backends=tuple(dict.fromkeys(caches[name].backend for name in specs)),
            num_blocks=pool.num_blocks,
            pool_source=PoolSource.FLAG if is_given else measured,
            block_bytes=max(map(groups.bytes_per_block, pool.kv_cache_groups), default=0),
            token_capacity=tokens,
            concurrency=concurrency,
            weight_bytes=tightest.weight_bytes,
            room_bytes=tightest.room_bytes,
            overhead=engine.overhead(config, self._query),
            footprint=groups.footprint(theirs, caches),
            config=options.scenario_config(config, self._options),
            features=options.features(
                config, getattr(progress.runner, "supports_mm_inputs", False)
            ),
            scale_source=self._scale_source(config),
            layer_faults=(
                *(fault for stage in stages for fault in stage.faults),
                *format_faults(specs, caches, cache_config),
            ),
            unloaded=tuple(dict.fromkeys(one for stage in stages for one in stage.not_checked)),
            has_static_scales=any(uses_static_scales(str(caches[one].option)) for one in specs),
            knows_tensor_names=self._folders[config.model_config.model].scales is not None,
        )

    def _scale_source(self, config: Any) -> str:
        if getattr(config.cache_config, "calculate_kv_scales", False):
            return "calibrated"
        is_used = any(stage.uses_the_checkpoints_scales for stage in self._progress.stages)
        return "checkpoint" if is_used else "default"
