"""These topics have the built-in engine's hooks, policies, named faults and presets."""

import inspect
from dataclasses import replace

from sim.explain.entries import Entry, of_definition, of_field, of_module
from sim.faults.decisions import DECISIONS, FAULTS, Decision
from sim.faults.hooks import SOUND, Policies
from sim.faults.presets import PRESETS


def design(table: Entry) -> Entry:
    """Put the hooks, with their policies, in the place of those keys of `[design]`."""
    others = [key for key in table.parts if key.last_name not in DECISIONS]
    return replace(table, parts=(*others, *map(_hook, DECISIONS.values())))


def _hook(decision: Decision) -> Entry:
    name, facts = f"design.{decision.key}", {"default": decision.default}
    sound = getattr(SOUND, decision.key)
    if decision.is_field:  # Only these take a plugin's policy.
        facts["arguments"] = ", ".join(inspect.signature(sound).parameters) or "none"
    parts = tuple(
        Entry(f"{name}.{policy}", of_definition(does) or "This is the sound one." * (does is sound))
        for policy, does in decision.policies.items()
    )
    return Entry(name, of_field(Policies, decision.key), facts, parts)


def faults() -> Entry:
    about = "`design.faults` injects these into the built-in engine. Each replaces one hook."
    parts = tuple(
        Entry(
            f"faults.{name}",
            of_definition(fault.mechanism),
            {"same as": f"design.{fault.hook}={fault.policy}"},
        )
        for name, fault in FAULTS.items()
    )
    return Entry("faults", about, parts=parts)


def presets() -> Entry:
    parts = tuple(
        Entry(f"presets.{name}", ", ".join(f"{key}={policy}" for key, policy in keys.items()))
        for name, keys in PRESETS.items()
    )
    return Entry("presets", of_module("sim.faults.presets"), parts=parts)
