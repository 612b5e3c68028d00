"""Run SGLang's parser and its scheduler's start-up on the first rank, until the pools are made."""

import re
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from importlib import import_module
from inspect import signature
from typing import Any, NoReturn

from sim.engines.device.patching import override, returning
from sim.engines.real.blame import described
from sim.engines.sglang.launch import new_scheduler, srt
from sim.engines.sglang.planning.meta.machine import ALONE, ONE_OF_SEVERAL, Card
from sim.engines.sglang.planning.meta.reading import read_plan
from sim.engines.sglang.project import PROJECT
from sim.engines.vllm.planning.command_line import without_secrets
from sim.engines.vllm.planning.meta.shells import Shell, guesses
from sim.engines.vllm.planning.plan import Answer, Flag, Query, Stage, Wanted
from sim.errors import CannotCheck, CannotDrive, InputError, Refusal

NEAR_LINES = 12
"""A shell's answer within so many lines before a `raise` is taken to be a part of its condition."""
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
    def __init__(self, card: Card, find: Callable[[Wanted], str]) -> None:
        self._card, self._find = card, find
        self._answer = Answer(card.version, gpu=card.device.name)
        self._given: dict[str, str] = {}
        """Each option that differs from its default stands with its flag."""
        self._arguments = srt("server_args")

    def answer(self, query: Query) -> Answer:
        """It raises `InputError` for a failure that a stand-in may have caused."""
        try:
            self._start(self._parse(query), query)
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

    def _parse(self, query: Query) -> Any:
        def error(parser: ArgumentParser, message: str) -> NoReturn:
            raise Refusal(without_secrets(message))

        def parse_args(parser: ArgumentParser, words: list[str]) -> Namespace:
            known = parser._option_string_actions
            self._answer.flags = {name: Flag("", one.nargs != 0) for name, one in known.items()}
            given, plain = parse(parser, words), vars(parse(parser, ["--model-path", ""]))
            names = {one.dest: one.option_strings[0] for one in reversed(parser._actions)}
            self._given = {
                name: names.get(name, name)
                for name, value in vars(given).items()
                if value != plain.get(name)
            }
            for name in filter(_NO_FILES_OR_SERVERS.fullmatch, plain):
                setattr(given, name, plain[name])
            return self._settled(given, query)

        words, parse = list(query.words), ArgumentParser.parse_args
        if words and not words[0].startswith("-"):  # `sglang serve` takes the model so.
            words.insert(0, "--model-path")
        elif query.model:
            words = ["--model-path", query.model, *words]
        override(ArgumentParser, error=error, parse_args=parse_args)
        return self._arguments.prepare_server_args(words)

    def _settled(self, given: Namespace, query: Query) -> Namespace:
        """Point SGLang at kvsan's copies of the models' small files, and let it load no weight."""
        self._answer.stage, self._answer.model = Stage.CONFIG, given.model_path
        given.model_path = self._find(Wanted(query.model or given.model_path, given.revision))
        if drafter := given.speculative_draft_model_path:
            revision = given.speculative_draft_model_revision
            given.speculative_draft_model_path = self._find(Wanted(drafter, revision, True))
        given.revision = given.speculative_draft_model_revision = None
        given.trust_remote_code &= query.trusts_remote_code
        given.load_format, given.skip_tokenizer_init = "dummy", True
        if given.device not in (None, "cuda"):
            raise CannotCheck(f"--device {given.device}", "leave it out, to plan for a GPU")
        return given

    def _start(self, arguments: Any, query: Query) -> None:
        card, scheduler = self._card, srt("managers.scheduler")
        self._register_models_on_demand()
        overhead = ONE_OF_SEVERAL if arguments.tp_size > 1 else ALONE
        card.taken_bytes = overhead.usual * query.sets_memory_aside

        def load_model(runner: Any, *rest: Any, **options: Any) -> None:
            self._answer.stage = Stage.MODEL
            load(runner, *rest, **options)
            card.models.append(runner.model)

        def init_memory_pools(own: Any) -> None:
            self._answer.stage, self._answer.weight_bytes = Stage.CACHE, card.weight_bytes
            make_pools(own)
            self._answer.plan = read_plan(own, card, overhead, self._given)
            raise _Planned

        runner = srt("model_executor.model_runner").ModelRunner
        load, make_pools = runner.load_model, scheduler.Scheduler.init_memory_pools
        override(runner, load_model=load_model)
        override(scheduler.Scheduler, init_memory_pools=init_memory_pools)
        override(srt("model_loader.loader"), initialize_dummy_weights=returning(None))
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
        """It is a refusal if SGLang's authors wrote the `raise`, and no shell leads there."""
        last, home = traceback.extract_tb(error.__traceback__)[-1], self._card.home
        frame, line = [*traceback.walk_tb(error.__traceback__)][-1]
        is_stated = isinstance(error, AssertionError) or (last.line or "").startswith("raise")
        is_guessed = any(isinstance(one, Shell) for one in frame.f_locals.values()) or any(
            (frame.f_code, near) in guesses for near in range(line - NEAR_LINES, line + 1)
        )
        is_own = last.filename.startswith(str(home)) and not (error.__cause__ or error.__context__)
        if not (is_stated and is_own) or is_guessed or isinstance(error, ImportError | OSError):
            what = f"SGLang's start-up, which may fail only for want of a GPU: {described(error)}"
            raise CannotDrive(what, f"try it on a GPU, or {PROJECT.log_advice}")
        self._answer.refusal = " ".join(str(error).split()) or f"it requires `{last.line}`"
        name = last.filename.removeprefix(f"{home.parent}/")
        self._answer.source = f"{name}:{last.lineno} in {last.name}"


def _without_communicators() -> None:
    group = srt("distributed.parallel_state").GroupCoordinator
    init = group.__init__
    off = dict.fromkeys(filter(_COMMUNICATORS.fullmatch, signature(init).parameters), False)
    group.__init__ = lambda own, *arguments, **options: init(own, *arguments, **options | off)


def _share_rotary_tables() -> None:
    """SGLang takes a table on the meta device for freed, and would make one for each layer."""
    factory = srt("layers.rotary_embedding.factory")
    override(factory, _get_live_rope_cache_entry=factory._ROPE_DICT.get)
