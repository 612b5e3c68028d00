"""Say which keys of `[design]` act only through some feature, and which an engine passes over."""

from collections.abc import Mapping
from importlib import import_module
from itertools import chain
from typing import Any

from sim.config.design_table import hooks_of
from sim.engines.vllm.install import import_vllm
from sim.errors import CannotCheck
from sim.faults.decisions import OF_THE_SCHEDULER

_KEYS_OF_FEATURES = {
    "transfer": (
        *("load_zeroing", "load_order", "release_in_flight", "release_in_transfer", "completions"),
        *("load_status", "load_keys", "connector_table", "remote_pages"),
    ),
    "cascade": ("common_prefix",),
    "dummy_steps": ("dummy_slot",),
    "warm_up": ("warm_up_scrub", "scale_calibration"),
    "identity": ("cache_key",),
    "media": ("media_key",),
}
"""The policies of these keys act only through a feature that most cases leave off."""

_NOT_ON_VLLM = {
    *("preset", "zeroing", "worker_table", *OF_THE_SCHEDULER),
    *chain(*(_KEYS_OF_FEATURES[name] for name in ("transfer", "cascade", "identity", "media"))),
}
"""vLLM's scheduler decides these keys, or runs without the feature that they act through."""


def aims_at(pinned: Mapping[str, Any], feature: str) -> bool:
    """Say whether a search's pinned keys name a policy that acts only through this feature."""
    design = pinned.get("design")
    design = design if isinstance(design, dict) else {}
    hooks = {*design, *hooks_of(pinned.get("design.faults", design.get("faults")))}
    return any(key in hooks or f"design.{key}" in pinned for key in _KEYS_OF_FEATURES[feature])


def require_followed(settings: Mapping[str, Any] | None, engine: str) -> None:
    """Refuse a setting that the engine would pass over, since the verdict would not be about it."""
    if engine == "builtin":
        return
    for key, value in (settings or {}).items():
        table, _, name = key.partition(".")
        hooks = hooks_of(value) if name.startswith("faults") else {name}
        if isinstance(value, Mapping):
            require_followed({f"{key}.{part}": value[part] for part in value}, engine)
        elif engine not in ("vllm", "vllm-scheduler"):
            if table == "design":
                what = f"{key}: {engine} follows its own policy, so this would change nothing"
                raise CannotCheck(what, f"leave it out, or run without --engine {engine}")
        elif table == "design" and (engine == "vllm" or hooks & _NOT_ON_VLLM):
            what = f"{key}: vLLM follows its own policy, so this setting would change nothing"
            if name == "preset":
                what = f"{key}: vLLM follows its own policies, whichever release a preset names"
            raise CannotCheck(what, "leave it out, or run without --engine vllm")
        elif key == "config.speculative.lookahead_hashes" and value:
            version = import_vllm()
            if not hasattr(import_module("vllm.config").VllmConfig, "num_hash_lookahead_tokens"):
                what = f"{key}: vLLM {version} has none, and drops a block instead"
                raise CannotCheck(what, "leave it out, or run without --engine vllm")
