"""Start SGLang's scheduler through its own argument parser, as its launcher would."""

import json
import os
from argparse import ArgumentParser
from copy import copy
from functools import cache
from inspect import signature
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NoReturn

from sim.engines.device.patching import override
from sim.engines.sglang.cpu.machine import has_rust_core
from sim.engines.sglang.cpu.model import StandIn, config_of
from sim.engines.sglang.launch import new_scheduler, srt
from sim.engines.sglang.plan import TREE_CORE, VARIABLES, Plan
from sim.errors import Lacking, Refusal

_ALWAYS = (
    *("--device=cpu", "--load-format=dummy", "--skip-tokenizer-init", "--random-seed=0"),
    *("--attention-backend=triton", "--hicache-io-backend=direct"),
    "--hicache-mem-layout=page_first_direct",
)
_NO_GRAPHS = (
    ["--disable-decode-cuda-graph", "--disable-prefill-cuda-graph"],
    ["--disable-cuda-graph"],
)
_OWN_VARIABLES = {name: os.environ.get(name) for name in VARIABLES}
_folders: dict[str, str] = {}
"""SGLang remembers a configuration by its folder, so each has its own."""


def start(plan: Plan, vocabulary_size: int) -> Any:
    """Return a new Scheduler. The one before it must not be used again."""
    core = {} if has_rust_core() else {TREE_CORE: "python"}
    for name, value in (_OWN_VARIABLES | plan.variables | core).items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})
    srt("distributed.parallel_state").destroy_model_parallel()
    srt("runtime_context").reset_context()
    flags = [f"--model-path={_folder(config_of(plan, vocabulary_size))}", *_ALWAYS, *plan.flags]
    if plan.arguments.get("speculative_algorithm") == "EAGLE":
        flags.append(f"--speculative-draft-model-path={_folder(config_of(None, vocabulary_size))}")
        factory = srt("speculative.draft_utils").DraftBackendFactory
        override(factory, create_decode_backend=_backend, create_draft_extend_backend=_backend)
    return new_scheduler(_parse(flags))


def reserved_tokens(plan: Plan, arguments: Any) -> int:
    """The tokenizer manager keeps so much of the context free for EAGLE's drafts."""
    if compute := getattr(srt("managers.utils"), "compute_num_reserved_tokens", None):
        return int(compute(*[arguments] * len(signature(compute).parameters)))
    options = plan.arguments  # 0.5.16 has no function for it.
    drafts = options.get("speculative_num_steps", 0) * options.get("speculative_eagle_topk", 0)
    return int(drafts and max(drafts, options["speculative_num_draft_tokens"]))


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal(f"SGLang will not start: {message}")


@cache
def parser() -> ArgumentParser:
    srt("server_args").ServerArgs.add_cli_args(made := _Parser())
    return made


def _parse(flags: list[str]) -> Any:
    known = parser()._option_string_actions
    if unknown := [flag for flag in flags if flag[:2] == "--" and flag.split("=")[0] not in known]:
        what = f"{unknown[0]}, which this release of SGLang does not have"
        raise Lacking(what, "leave it out, or use another release")
    flags += next(some for some in _NO_GRAPHS if some[0] in known)
    return srt("server_args").ServerArgs.from_cli_args(parser().parse_args(flags))


def _folder(config: dict[str, Any]) -> str:
    srt("models.registry").ModelRegistry.models[config["architectures"][0]] = StandIn
    if (text := json.dumps(config)) not in _folders:
        _folders[text] = mkdtemp()  # It goes with the process's scratch folder.
        Path(_folders[text], "config.json").write_text(text)
    return _folders[text]


def _backend(factory: Any) -> Any:
    native = srt("layers.attention.torch_native_backend").TorchNativeAttnBackend
    backend = native(factory.draft_model_runner)
    backend.attn_backends = [copy(backend) for _ in range(factory.speculative_num_steps)]
    return backend
