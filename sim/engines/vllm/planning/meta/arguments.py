"""Read the flags with the release's own parser, and make its configuration of them."""

import argparse
import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from vllm.engine import arg_utils
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser

from sim.engines.device.patching import override
from sim.engines.planning.command_line import flag_name
from sim.engines.planning.meta.answering import Finder
from sim.engines.planning.plan import Flag, Query, Wanted
from sim.errors import InputError, Refusal

models_read: list[Any] = []
"""vLLM has made a `ModelConfig` of each."""


@cache
def _serve() -> Any:
    """This module has had three homes."""
    files = Path(sys.modules["vllm"].__file__ or "").parent.glob("entrypoints/*/cli_args.py")
    home = next(file.parent for file in files if "def make_arg_parser" in file.read_text())
    return import_module(f"vllm.entrypoints.{home.name}.cli_args")


@cache
def parsers() -> tuple[Any, Any]:
    """Return the parser of `vllm`, which alone reads a YAML file rightly, and that of `serve`."""
    top = FlexibleArgumentParser(prog="vllm")
    serve = _serve().make_arg_parser(top.add_subparsers(dest="subparser").add_parser("serve"))
    override(argparse.ArgumentParser, error=_reject)
    return top, serve


def _reject(parser: argparse.ArgumentParser, message: str) -> NoReturn:
    raise Refusal(" ".join(message.split()))


def flags() -> dict[str, Flag]:
    return {
        spelling: Flag(group.title, action.nargs != 0)
        for group in parsers()[1]._action_groups
        for action in group._group_actions
        for spelling in action.option_strings
    }


def parse(query: Query) -> Any:
    words = list(query.words)
    names_one = "--model" in map(flag_name, words) or (words and not words[0].startswith("-"))
    if query.model and not names_one:
        words.insert(0, query.model)
    try:
        options = parsers()[0].parse_args(["serve", *words])
    except SystemExit:
        raise InputError(
            "with these flags vLLM only prints something, and serves no model"
        ) from None
    _serve().validate_parsed_serve_args(options)
    is_named = options.model_tag or options.model != parsers()[1].get_default("model")
    options.model = (options.model_tag or options.model) if is_named else None
    if not (query.model or options.model):
        raise InputError("the pasted command names no model; write check MODEL -- FLAGS")
    return options


def configure(options: Any, query: Query, find: Finder) -> Any:
    """The loader that reads files stands for any other."""
    options.model = find(Wanted(query.model or options.model, options.revision)).path
    if options.hf_config_path:
        options.hf_config_path = find(Wanted(options.hf_config_path, options.revision)).path
    options.trust_remote_code &= query.trusts_remote_code
    options.tokenizer = options.revision = None
    options.reasoning_parser = options.reasoning_parser_plugin = ""  # A model may ship that file.
    options.load_format, options.model_loader_extra_config = "auto", {}
    arguments = arg_utils.AsyncEngineArgs.from_cli_args(options)
    make_model, make_drafter = arguments.create_model_config, arg_utils.SpeculativeConfig

    def model_config() -> Any:
        """A drafter's checkpoint may have named another model as its target."""
        arguments.model = arguments.tokenizer = find(Wanted(arguments.model, None)).path
        models_read.append(make_model())
        return models_read[-1]

    def speculative_config(**keys: Any) -> Any:
        """Its `model` may also be the name of a method."""
        if isinstance(name := keys.get("model"), str) and ("/" in name or os.path.exists(name)):
            keys["model"] = find(Wanted(name, keys.pop("revision", None), True)).path
        return make_drafter(**keys)

    arguments.create_model_config, arg_utils.SpeculativeConfig = model_config, speculative_config
    return arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)
