"""Read `--kv-transfer-config`, and find the code that it names."""

import json
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import fields
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from typing import Any, TypeGuard

from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1

from sim.engines.vllm.blame import stated_reason
from sim.errors import CannotCheck, InputError, excerpt, suggest

OPTION = "--kv-transfer-config"


def parse_option(text: str) -> Any:
    return _config(json.loads(text), OPTION)


def roots_of_option(text: str) -> list[str]:
    """Import each connector, and return the files and the packages of those that are not vLLM's."""
    invalidate_caches()
    packages = []
    for config, place in _with_children(parse_option(text), OPTION):
        own = [cls for cls in _class_of(config, place).__mro__ if cls.__module__ != "builtins"]
        packages += [
            cls.__module__.partition(".")[0] for cls in own if issubclass(cls, KVConnectorBase_V1)
        ]
    return [root for name in dict.fromkeys(packages) if name != "vllm" for root in _roots(name)]


def missing_package(connector: str, package: str | None) -> CannotCheck:
    what = f"{connector}, which imports {package or 'a module'}, and that is not to be found"
    if (top := (package or "").partition(".")[0]) in sys.modules:
        return CannotCheck(what, f"install a release of {top} that has it")
    return CannotCheck(what, "install it beside vLLM, or put it on PYTHONPATH")


def _config(given: Any, place: str) -> Any:
    if not (isinstance(given, dict) and given.get("kv_connector")):
        raise InputError(f"{place}: expected an object with the key kv_connector")
    known = [field.name for field in fields(KVTransferConfig)]
    for key in given.keys() - known:
        raise InputError(f"{place}: unknown key {excerpt(key)}; {suggest(key, known)}")
    try:
        return KVTransferConfig(**given)
    except ValueError as error:
        raise InputError(f"{place}: {stated_reason(error) or error}") from None


def _with_children(config: Any, place: str) -> Iterator[tuple[Any, str]]:
    yield config, place
    if config.kv_connector != "MultiConnector":
        return
    place += ": kv_connector_extra_config.connectors"
    children = config.kv_connector_extra_config.get("connectors")
    if not (isinstance(children, list) and children):
        raise InputError(f"{place}: expected a list of connectors")
    for number, child in enumerate(children):
        yield from _with_children(_config(child, f"{place}.{number}"), f"{place}.{number}")


def _class_of(config: Any, place: str) -> type:
    name, path = config.kv_connector, config.kv_connector_module_path
    if name.startswith("LMCache"):
        what = (
            f"{name}, which moves KV with CUDA kernels of its own: they cannot run on a CPU, and "
            "its fallback in torch is other code, which misreads vLLM's pages"
        )
        raise CannotCheck(what, "check the rest with another connector, or with none")
    if not path and name not in (known := KVConnectorFactory._registry):
        hint = f"{suggest(name, known)} (for your own, give kv_connector_module_path)"
        raise InputError(f"{place}: kv_connector: vLLM has no {excerpt(name)}; {hint}")
    if (path and not all(map(str.isidentifier, path.split(".")))) or (path or "").endswith(".py"):
        cause = f"expected the name of a module, as `import` takes it, not {excerpt(path)}"
        raise InputError(f"{place}: kv_connector_module_path: {cause}")
    try:
        module = path and import_module(path)
        cls = getattr(module, name, None) if module else known[name]()
    except ModuleNotFoundError as error:
        if f"{path}.".startswith(f"{error.name}."):
            cause = f"no module {excerpt(path)} lies on PYTHONPATH or in the working folder"
            raise InputError(f"{place}: kv_connector_module_path: {cause}") from None
        raise missing_package(name, error.name) from None
    except Exception as error:
        raise InputError(f"{place}: {name} cannot be imported: {_described(error)}") from None
    if _is_a_connector(cls):
        return cls
    others = [key for key, value in vars(module).items() if _is_a_connector(value)]
    hint = f"; {suggest(name, others)}" if others else ""
    raise InputError(f"{place}: kv_connector: {path} has no connector {excerpt(name)}{hint}")


def _is_a_connector(cls: object) -> TypeGuard[type]:
    is_derived = isinstance(cls, type) and issubclass(cls, KVConnectorBase_V1)
    return is_derived and cls is not KVConnectorBase_V1


def _described(error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: {error.msg}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{frame.filename}:{frame.lineno}: {type(error).__name__}: {error}"


def _roots(package: str) -> list[str]:
    spec = sys.modules[package].__spec__ if package in sys.modules else find_spec(package)
    assert spec
    if folders := spec.submodule_search_locations:
        return [os.path.join(folder, "") for folder in folders]
    return [spec.origin] if spec.origin else []
