"""Find an engine by its name: one of kvsan's own, or one that another package has registered."""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from sim.errors import InputError, suggest

if TYPE_CHECKING:
    from sim.search.runner.engine import Engine, RealEngine

ENTRY_POINTS = "kvsan.engines"
BUILTIN, VLLM, VLLM_SCHEDULER, SGLANG = "builtin", "vllm", "vllm-scheduler", "sglang"
OWN_ENGINES = {
    BUILTIN: "sim.search.own_engines:Builtin",
    VLLM: "sim.search.own_engines:Vllm",
    VLLM_SCHEDULER: "sim.search.own_engines:VllmScheduler",
    SGLANG: "sim.search.sglang_engine:Sglang",
}
"""These are entry points too. They stand here so that kvsan has them without being installed."""
REAL_ENGINES = VLLM, SGLANG
"""These run a project's own code, in a process of its own."""


def engine_named(name: str) -> "Engine":
    """It raises `InputError` for an unknown name, or for a package that cannot be loaded."""
    return _class_named(str(name))(name)


def real_engine(name: str) -> "RealEngine":
    from sim.search.runner.engine import RealEngine

    engine = engine_named(name)
    assert isinstance(engine, RealEngine)
    return engine


@cache
def _class_named(name: str) -> "type[Engine]":
    from sim.search.runner.engine import Engine  # That module needs the options, which need this.

    if not (place := OWN_ENGINES.get(name) or _registered().get(name)):
        raise InputError(f"unknown engine {name!r}; {suggest(name, OWN_ENGINES | _registered())}")
    try:
        kind = resolve_name(place)
    except Exception as error:
        raise InputError(f"engine {name}: {place} cannot be loaded: {error!r}") from None
    if not (isinstance(kind, type) and issubclass(kind, Engine)):
        raise InputError(f"engine {name}: {place} is no subclass of sim.engine.Engine")
    return kind


def _registered() -> dict[str, str]:
    from importlib.metadata import entry_points  # kvsan's own engines start sooner without it.

    return {one.name: one.value for one in entry_points(group=ENTRY_POINTS)}
