"""Run SGLang's parser and its scheduler's start-up on the first rank, until the pools are made."""

import re
import sys
import traceback
from argparse import ArgumentParser, Namespace
from importlib import import_module
from inspect import signature
from typing import Any, NoReturn

from sim.engines.device.patching import override, returning
from sim.engines.planning.command_line import without_secrets
from sim.engines.planning.meta.answering import Finder
from sim.engines.planning.meta.refusals import is_on_purpose, message_of, source_of
from sim.engines.planning.meta.shells import Shell
from sim.engines.planning.plan import Answer, Flag, Query, Stage, Wanted
from sim.engines.real.blame import described
from sim.engines.sglang.launch import new_scheduler, override_if_there, srt
from sim.engines.sglang.planning.memory import overhead_on
from sim.engines.sglang.planning.meta.machine import Card
from sim.engines.sglang.planning.meta.reading import read_plan
from sim.engines.sglang.planning.meta.weights import repack_where_possible
from sim.engines.sglang.project import PROJECT
from sim.errors import CannotCheck, CannotDrive, InputError, Refusal

_COMMUNICATORS = re.compile(r"use_(py\w+|\w+_all_?reduce|\w+_communicator|message_queue\w+)")
_NO_FILES_OR_SERVERS = re.compile(
    r"(enable_(\w+_)?(metrics|trace)|kv_events_config|crash_dump_folder|log_requests\w*|numa_node"
    r"|export_metrics\w+|gated_launch_port|forward_hooks|custom_weight_loader|dist_init_addr"
    r"|debug_tensor_dump\w+|\w*load_format|weight_cache_mode|startup_weight_load_mode|tokenizer_path"
    r"|delete_ckpt_after_loading|modelopt_\w+_path|download_dir|model_checksum|\w+_template"
    r"|model_loader_extra_config|pre_warm_nccl)"
)
"""These options go back to their defaults: they would touch this machine, and shape no pool."""


class _Planned(BaseException):
    """It ends the start-up, past any handler of SGLang's."""


class StartUp:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._answer = Answer(card.version, gpu=card.device.name)
        self._given: dict[str, str] = {}
        """Each option that differs from its default stands with its flag."""
        self._arguments = srt("server_args")
        srt("managers.scheduler")  # All queries share the time that this takes.

    def answer(self, query: Query, find: Finder) -> Answer:
        """It raises `InputError` for a failure that a stand-in may have caused."""
        try:
            self._start(self._parse(query, find), query)
        except _Planned:
            pass
        except Refusal as refusal:
            self._answer.refusal = str(refusal)
        except InputError:
            raise
        except SystemExit:
            raise InputError(
                "with these flags, SGLang prints something and starts no server"
            ) from None
        except Exception as error:
            traceback.print_exception(error)
            self._refuse(error)
        return self._answer

    def _parse(self, query: Query, find: Finder) -> Any:
        def error(parser: ArgumentParser, message: str) -> NoReturn:
            raise Refusal(without_secrets(message))

        def parse_args(parser: ArgumentParser, words: list[str]) -> Namespace:
            known = parser._option_string_actions
            self._answer.flags = {
                name: Flag("", one.nargs != 0, one.dest) for name, one in known.items()
            }
            given, plain = parse(parser, words), vars(parse(parser, ["--model-path", ""]))
            names = {one.dest: one.option_strings[0] for one in reversed(parser._actions)}
            self._given = {
                name: names.get(name, name)
                for name, value in vars(given).items()
                if value != plain.get(name)
            }
            for name in filter(_NO_FILES_OR_SERVERS.fullmatch, plain):
                setattr(given, name, plain[name])
            return self._settled(given, query, find)

        words, parse = list(query.words), ArgumentParser.parse_args
        if not query.runs_the_module:
            words = _as_serve_passes_them(words)
        words = ["--model-path", query.model, *words] if query.model else words
        override(ArgumentParser, error=error, parse_args=parse_args)
        return self._arguments.prepare_server_args(words)

    def _settled(self, given: Namespace, query: Query, find: Finder) -> Namespace:
        """Point SGLang at kvsan's copies of the models' small files, and let it load no weight."""
        self._answer.stage, self._answer.model = Stage.CONFIG, given.model_path
        given.model_path = find(Wanted(query.model or given.model_path, given.revision)).path
        if drafter := given.speculative_draft_model_path:
            revision = given.speculative_draft_model_revision
            given.speculative_draft_model_path = find(Wanted(drafter, revision, True)).path
        given.revision = given.speculative_draft_model_revision = None
        given.trust_remote_code &= query.trusts_remote_code
        given.load_format, given.skip_tokenizer_init = "dummy", True
        if given.device not in (None, "cuda"):
            raise CannotCheck(f"--device {given.device}", "leave it out, to plan for a GPU")
        return given

    def _start(self, arguments: Any, query: Query) -> None:
        card, scheduler = self._card, srt("managers.scheduler")
        self._register_models_on_demand()
        overhead = overhead_on(card.device, arguments.tp_size * arguments.pp_size > 1)
        card.taken_bytes, measured = overhead.usual * query.sets_memory_aside, query.measured
        if measured and measured.bytes_before_weights:
            card.taken_bytes = card.device.memory_bytes - measured.bytes_before_weights

        def load_model(runner: Any, *rest: Any, **options: Any) -> None:
            self._answer.stage = Stage.MODEL
            _require_its_library(runner.model_config.quantization)
            load(runner, *rest, **options)
            card.load(runner.model, measured.kv_memory_bytes if measured else None)

        def init_memory_pools(own: Any) -> None:
            self._answer.stage, self._answer.weight_bytes = Stage.CACHE, card.weight_bytes
            make_pools(own)
            self._answer.plan = read_plan(own, card, overhead, self._given, bool(measured))
            raise _Planned

        runner = srt("model_executor.model_runner").ModelRunner
        load, make_pools = runner.load_model, scheduler.Scheduler.init_memory_pools
        override(runner, load_model=load_model)
        override(scheduler.Scheduler, init_memory_pools=init_memory_pools)
        override(srt("model_loader.loader"), initialize_dummy_weights=repack_where_possible)
        sweeps = dict.fromkeys(("sweep_mamba2_prefill", "sweep_mamba2_prefill_conv"), returning(0))
        override_if_there("layers.attention.mamba.mamba2_precompile", **sweeps)
        override(srt("speculative.ngram_worker"), NgramCorpus=Shell())
        _without_communicators()
        _share_rotary_tables()
        new_scheduler(arguments)

    def _register_models_on_demand(self) -> None:
        """SGLang imports all of its models to find one, which is slow and needs many libraries."""
        registry = srt("models.registry").ModelRegistry
        texts = {path: path.read_text() for path in self._card.home.glob("srt/models/*.py")}

        def register(architectures: str | list[str]) -> None:
            for name in [architectures] if isinstance(architectures, str) else architectures:
                for path in (path for path, text in texts.items() if f"class {name}(" in text):
                    entry = getattr(
                        import_module(f"sglang.srt.models.{path.stem}"), "EntryClass", []
                    )
                    classes = entry if isinstance(entry, list) else [entry]
                    registry.models |= {one.__name__: one for one in classes}

        def resolve_model_cls(architectures: str | list[str]) -> Any:
            register(architectures)
            return resolve(architectures)

        resolve = registry.resolve_model_cls
        override(registry, resolve_model_cls=resolve_model_cls, _default_models_loaded=True)
        config = srt("configs.model_config").ModelConfig
        init = config.__init__

        def noting(own: Any, *arguments: Any, **options: Any) -> None:
            init(own, *arguments, **options)
            register(own.hf_config.architectures or [])

        config.__init__ = noting

    def _refuse(self, error: Exception) -> None:
        is_malformed = isinstance(error, import_module("yaml").YAMLError | UnicodeDecodeError)
        if self._answer.stage == Stage.FLAGS and (is_malformed or is_on_purpose(error, PROJECT)):
            raise InputError(f"SGLang cannot read the flags: {without_secrets(message_of(error))}")
        if not is_on_purpose(error, PROJECT):
            what = f"SGLang's start-up, which may fail only for want of a GPU: {described(error)}"
            raise CannotDrive(what, f"try it on a GPU, or {PROJECT.log_advice}")
        self._answer.refusal, self._answer.source = message_of(error), source_of(error, PROJECT)


def _as_serve_passes_them(words: list[str]) -> list[str]:
    """`sglang serve` has options of its own, and takes the model without a flag."""
    serve = import_module("sglang.cli.serve")
    if "--dry-run" in words:
        raise SystemExit
    guide = sys.modules.get("sglang.cli.interactive")
    if guide and len(words) == 1 and guide._load_recipes(words[0]):
        what = "the flags that `sglang serve` takes from its Cookbook when it is given none"
        raise CannotCheck(what, "check the command that it prints under --dry-run")
    kind, words = serve._extract_model_type_override(words)
    if kind not in ("auto", "llm"):
        raise CannotCheck(f"--model-type {kind}", "kvsan judges only the server of language models")
    return list(serve._normalize_positional_model_path(words)[0])


def _require_its_library(quantization: str | None) -> None:
    """A shell would misread the checkpoint's scheme, and so the size of its weights."""
    is_compressed = str(quantization).replace("_", "-") == "compressed-tensors"
    if is_compressed and isinstance(import_module("compressed_tensors"), Shell):
        what = "a checkpoint in compressed-tensors, whose package is not here"
        raise CannotCheck(what, "run `pip install --no-deps compressed-tensors`")


def _without_communicators() -> None:
    group = srt("distributed.parallel_state").GroupCoordinator
    init = group.__init__
    off = dict.fromkeys(filter(_COMMUNICATORS.fullmatch, signature(init).parameters), False)
    group.__init__ = lambda own, *arguments, **options: init(own, *arguments, **options | off)


def _share_rotary_tables() -> None:
    """SGLang takes a table on the meta device for freed, and would make one for each layer."""
    factory = srt("layers.rotary_embedding.factory")
    override(factory, _get_live_rope_cache_entry=factory._ROPE_DICT.get)
