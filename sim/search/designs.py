"""This is all that the searches know about the keys of `[design]` and their policies."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from itertools import chain
from typing import Any, NamedTuple

from sim.config.design import Design
from sim.config.design_table import hooks_of
from sim.engines.vllm.install import import_vllm
from sim.errors import CannotCheck
from sim.faults.decisions import DECISIONS, MAIN_CHOICES, OF_THE_SCHEDULER
from sim.faults.presets import PRESETS, VLLM_PRESETS

DRAWN_KEYS = tuple(decision.key for decision in MAIN_CHOICES)
"""A case that may have any design draws a policy for these keys."""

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
"""vLLM decides these keys itself, or is driven without the feature that they act through."""

_SOUND = replace(Design(), **PRESETS["sound"])


class Remedy(NamedTuple):
    """A key of `[design]` changes from a faulty policy to the sound one."""

    key: str
    faulty: str
    policy: str


def possible_remedies(design: Design) -> Iterator[tuple[Remedy, Design]]:
    """Yield each single change towards the sound design, with the design that it gives."""
    for key, decision in DECISIONS.items():
        given, sound = decision.policy_in(design), decision.policy_in(_SOUND)
        if given != sound:
            yield Remedy(key, given, sound), decision.with_policy(design, sound)


def policies_by_key() -> dict[str, list[str]]:
    """List the values of each key, with those that plugins have added."""
    policies = {key: list(decision.policies) for key, decision in DECISIONS.items()}
    return {"preset": list(PRESETS), **policies}


def default_policy(key: str) -> str | None:
    return DECISIONS[key].default if key in DECISIONS else None


def aims_at(pinned: Mapping[str, Any], feature: str) -> bool:
    """Say whether a search's pinned keys name a policy that acts only through this feature."""
    design = pinned.get("design")
    design = design if isinstance(design, dict) else {}
    hooks = {*design, *hooks_of(pinned.get("design.faults", design.get("faults")))}
    return any(key in hooks or f"design.{key}" in pinned for key in _KEYS_OF_FEATURES[feature])


def models_vllm(design: Design) -> bool:
    return design.preset in VLLM_PRESETS


def checks_capacity(design: Design) -> bool:
    """Say whether the design refuses to start with a pool that it takes to be too small."""
    return design.capacity != _SOUND.capacity


def without_capacity_check(design: Design) -> Design:
    return replace(design, capacity=_SOUND.capacity)


def require_followed(settings: Mapping[str, Any] | None, engine: str) -> None:
    """Refuse a setting that the engine would pass over, since the verdict would not be about it."""
    if engine == "builtin":
        return
    for key, value in (settings or {}).items():
        table, _, name = key.partition(".")
        hooks = hooks_of(value) if name.startswith("faults") else {name}
        if isinstance(value, Mapping):
            require_followed({f"{key}.{part}": value[part] for part in value}, engine)
        elif table == "design" and hooks & _NOT_ON_VLLM:
            what = f"{key}: vLLM follows its own policy, so this setting would change nothing"
            if name == "preset":
                what = f"{key}: vLLM follows its own policies, whichever release a preset names"
            raise CannotCheck(what, "leave it out, or run without --engine vllm")
        elif key == "config.speculative.lookahead_hashes" and value:
            version = import_vllm()
            if not hasattr(import_module("vllm.config").VllmConfig, "num_hash_lookahead_tokens"):
                what = f"{key}: vLLM {version} has none, and drops a block instead"
                raise CannotCheck(what, "leave it out, or run without --engine vllm")
