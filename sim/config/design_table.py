"""Read a `[design]` table, in which presets, faults and keys all select policies for hooks."""

from typing import Any

from sim.config.design import Design
from sim.config.rules import BadValue, check_choice, table, within
from sim.faults.decisions import DECISIONS, FAULTS
from sim.faults.presets import PRESETS

_read_other_keys = table(Design, passed_over=DECISIONS)


def read_design(given: Any) -> Design:
    """Keys and faults stand over the preset. Raises `BadValue`."""
    others = _read_other_keys(given)
    preset = f"vllm-{others.preset}" if f"vllm-{others.preset}" in PRESETS else others.preset
    if preset is not None:
        within("preset", check_choice, preset, PRESETS)
    keys = {key: given[key] for key in given if key in DECISIONS}
    chosen = PRESETS.get(preset or "", {}) | keys | within("faults", _injected, others.faults, keys)
    design = Design(preset=preset)
    for key, policy in chosen.items():
        within(key, check_choice, policy, DECISIONS[key].policies)
        design = DECISIONS[key].with_policy(design, policy)
    return design


def _injected(faults: tuple[str, ...], keys: dict[str, Any]) -> dict[str, str]:
    """Return the policy that the faults put on each of their hooks."""
    names: dict[str, str] = {}
    for index, name in enumerate(faults):
        within(index, check_choice, name, FAULTS)
        hook = FAULTS[name].hook
        if hook in keys or hook in names:
            rival = f"design.{hook}" if hook in keys else repr(names[hook])
            cause = f"{name!r} and {rival} both replace the hook {hook}; keep one of them"
            raise BadValue(cause, index)
        names[hook] = name
    return {hook: FAULTS[name].policy for hook, name in names.items()}


def hooks_of(faults: Any) -> set[str]:
    """Return the hooks that a list of faults replaces. The list need not be valid."""
    return {fault.hook for name, fault in FAULTS.items() if name in _listed(faults)}


def _listed(faults: Any) -> list[Any]:
    return faults if isinstance(faults, list) else [faults]


def without_overridden(design: Any, override: dict[str, Any]) -> Any:
    """Remove from a `[design]` table whatever `override` replaces under its other spelling.

    A key replaces the fault on its hook. A list of faults replaces the faults that keys select, and
    the keys of its own hooks. Neither table has been validated yet.
    """
    if not isinstance(design, dict):
        return design
    if "faults" in override:
        faulty = {one.hook for one in FAULTS.values() if design.get(one.hook) == one.policy}
        replaced = faulty | hooks_of(override["faults"])
        return {key: value for key, value in design.items() if key not in replaced}
    if "faults" in design:
        dropped = [name for name, fault in FAULTS.items() if fault.hook in override]
        kept = [name for name in _listed(design["faults"]) if name not in dropped]
        return design | {"faults": kept}
    return design
