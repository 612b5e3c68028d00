"""Run a scenario and its variants under every policy for one decision."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

from sim.config.load import load
from sim.errors import InputError, excerpt, suggest
from sim.faults.decisions import DECISIONS
from sim.faults.presets import PRESETS
from sim.result import FORMAT_VERSION, Result
from sim.search.runner import Progress, run
from sim.status import Exit, Status, Unchecked, exit_of_variation, worst
from sim.textfile import require_rereadable

_COSTS = (
    *("pages_zeroed", "bytes_zeroed", "ring_slots", "calibrations", "peak_blocks_used"),
    *("steps", "preemptions"),
)


@dataclass(frozen=True)
class Row:
    policy: str
    result: Result
    variants: Mapping[str, Result]


@dataclass(frozen=True)
class Comparison:
    scenario: str
    key: str
    default: str | None
    expected: set[str]
    rows: tuple[Row, ...]

    @property
    def results(self) -> list[Result]:
        return [one for row in self.rows for one in (row.result, *row.variants.values())]

    @property
    def unchecked(self) -> list[Unchecked]:
        return list(dict.fromkeys(entry for one in self.results for entry in one.unchecked))

    @property
    def exit_status(self) -> Exit:
        """Some of the policies exist to refuse, so a refusal is a fault only if all refuse."""
        expected, results = set(self.expected), self.results
        if any(one.exit_status == Exit.DISAGREE for one in results):
            return Exit.DISAGREE
        if any(one.status != Status.REFUSED for one in results):
            expected.add(Status.REFUSED)
        return worst(exit_of_variation(r.outcomes, expected, bool(r.unchecked)) for r in results)

    def to_json(self) -> dict[str, Any]:
        rows = [
            {
                "policy": row.policy,
                **_cell(row.result),
                "variants": {name: _cell(result) for name, result in row.variants.items()},
            }
            for row in self.rows
        ]
        head = {"version": FORMAT_VERSION, "scenario": self.scenario, "key": self.key}
        return {**head, "default": self.default, "rows": rows}


def compare(
    source: str | os.PathLike[str],
    key: str,
    overrides: Mapping[str, Any],
    progress: Progress | None = None,
    **run_options: Any,
) -> Comparison:
    """Each run goes on past its findings, so that costs compare. `load` gets the `overrides`."""
    name = key.removeprefix("design.")
    policies = {"preset": PRESETS} | {hook: one.policies for hook, one in DECISIONS.items()}
    if name == "faults":
        raise InputError(f"--compare {key}: give the hook of one fault, as in design.window_count")
    if name not in policies:
        raise InputError(f"--compare {excerpt(key)}: no key of [design]; {suggest(name, policies)}")
    key, base = f"design.{name}", load(source, **overrides)
    require_rereadable(base.workload.trace)
    variants = () if overrides.get("variant") else base.variants
    total, done = len(policies[name]) * (1 + len(variants)), count(1)

    def under(policy: str, variant: str | None) -> Result:
        settings = {**(overrides.get("settings") or {}), key: policy}
        scenario = load(source, **{**overrides, "settings": settings, "variant": variant})
        result = run(scenario, keep_going=True, **run_options)
        if progress:
            progress("runs", next(done), total)
        return result

    rows = []
    for policy in policies[name]:
        as_written = under(policy, overrides.get("variant"))
        rows.append(Row(policy, as_written, {one: under(policy, one) for one in variants}))
    default = DECISIONS[name].default if name in DECISIONS else None
    return Comparison(base.name, key, default, load(source).expect.outcomes, tuple(rows))


def _cell(result: Result) -> dict[str, Any]:
    whole = result.to_json()
    kept = ("status", "refusal", "groups", "cross_check", "unchecked")
    return {
        "outcome": result.outcome,
        **{name: whole[name] for name in kept},
        "findings": whole["findings"][:1],
        "cost": {name: whole["stats"][name] for name in _COSTS},
    }
