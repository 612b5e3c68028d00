"""Ask the importable vLLM's own `vllm serve` parser, in a process of its own.

Standard input holds a JSON list of command lines. Standard output gets the parser's flags, and
for each line either the values that it set or null, if it was rejected.
"""

import argparse
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import is_dataclass
from importlib import import_module
from io import StringIO
from pathlib import Path
from typing import get_args

HOMES = ("common", "launchers", "openai")
SWITCHES = ("--enable-prefix-caching", "--enable-chunked-prefill", "--async-scheduling")


def real_parser():
    os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1", VLLM_LOGGING_LEVEL="CRITICAL")
    from tests.engines.vllm.planning.vllm_planner import fake_the_gpu

    fake_the_gpu()
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    folder = Path(import_module("vllm").__file__).parent / "entrypoints"
    home = next(home for home in HOMES if (folder / home / "cli_args.py").exists())
    module = import_module(f"vllm.entrypoints.{home}.cli_args")
    parser = FlexibleArgumentParser()
    module.make_arg_parser(parser.add_subparsers(dest="subparser").add_parser("serve"))
    return parser, module.validate_parsed_serve_args


def takes(action, word):
    try:
        (action.type or str)(word)
    except (ValueError, TypeError, argparse.ArgumentTypeError):
        return False
    return True


def words_taken(flag, action):
    """Two flags are checked after parsing, and one depends on the platform."""
    if flag == "--kv-cache-dtype":
        return get_args(import_module("vllm.config.cache").CacheDType)
    if flag == "--attention-backend":
        registry = import_module("vllm.v1.attention.backends.registry")
        return ["AUTO", *registry.AttentionBackendEnum.__members__]
    return None if flag == "--mm-processor-device" else action.choices


def keys_taken(action):
    """Name the keys of a JSON flag, if its class takes no others and renames none."""
    fields = import_module("vllm.config").VllmConfig.__dataclass_fields__
    hint = fields[action.dest].type if action.dest in fields else None
    table = next(filter(is_dataclass, (hint, *get_args(hint))), None)
    if table is None or getattr(table, "__pydantic_config__", {}).get("extra") != "forbid":
        return []
    validators = table.__pydantic_decorators__.model_validators.values()
    renames = any(validator.info.mode != "after" for validator in validators)
    return [] if renames else sorted(table.__dataclass_fields__)


def kind_of(flag, action):
    """Tell what a flag's reader takes by trying it, since the readers are closures."""
    if words := words_taken(flag, action):
        return ["choice", *sorted({str(word) for word in words} - {"None"})]
    if takes(action, "word"):
        return ["text"]
    if takes(action, "{}"):
        return ["json", *keys_taken(action)]
    samples = {"float": "1.5", "size": "1k", "int": "1"}
    return [next((kind for kind, word in samples.items() if takes(action, word)), "text")]


def flags_of(parser):
    """Give one row for each flag, in the form of the planner's serve_table.toml."""
    serve = parser._subparsers._group_actions[0].choices["serve"]
    spellings = {}
    for spelling, action in serve._option_string_actions.items():
        spellings.setdefault(action, []).append(spelling)
    rows = []
    for action, names in spellings.items():
        names.sort(key=lambda name: not name.startswith("--"))
        negative = getattr(action, "negative_option_strings", None)
        if negative is None and isinstance(action, argparse.BooleanOptionalAction):
            negative = [name for name in names if name.startswith("--no-")]
        row = ["|".join("!" * (name in (negative or ())) + name for name in names)]
        if action.nargs != 0:
            kind, *words = kind_of(names[0], action)
            optional = takes(action, "None") and action.type and action.type("None") is None
            row += [str(action.nargs or 1), kind + "?" * bool(optional), *words]
        rows.append(" ".join(row))
    return sorted(rows)


def answer(parser, validate, argv):
    try:
        arguments = parser.parse_args(["serve", "org/model", *argv])
        validate(arguments)
    except (SystemExit, ValueError, TypeError, AssertionError, IndexError, AttributeError):
        return None
    return {flag: getattr(arguments, flag[2:].replace("-", "_")) for flag in SWITCHES}


def main():
    with redirect_stdout(sys.stderr):
        parser, validate = real_parser()
        with redirect_stderr(StringIO()):
            answers = [answer(parser, validate, argv) for argv in json.load(sys.stdin)]
        flags = flags_of(parser)
    version = import_module("vllm").__version__
    print(json.dumps({"version": version, "flags": flags, "answers": answers}))


if __name__ == "__main__":
    main()
