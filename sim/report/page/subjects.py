"""What a page is about: a run, a recording or a deployment, and its mended twin."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from json import dumps
from pathlib import Path
from typing import Any

from sim.config.design import Design
from sim.config.load import load, parse
from sim.config.schema import Expect, Scenario
from sim.config.write import as_document
from sim.engines.recording.reader import Recording
from sim.errors import InputError
from sim.faults.presets import PRESETS
from sim.report import deployment_facts, facts
from sim.report.page.document import Side
from sim.report.page.survey import Survey
from sim.report.page.takes import short_name
from sim.result import Result
from sim.search import runner
from sim.search.check.deployment import Deployment
from sim.search.check.translate import translate
from sim.search.check.verdict import CheckResult
from sim.search.runner import Watcher

Options = Mapping[str, Any]
"""Those of `sim.run` or `sim.audit`."""

_KERNEL_OPTIONS = ("cross_check", "device", "kernels", "progress")
_SETTINGS_NAMED = 4
_INSTALLED = ("site-packages", "dist-packages")


def run_side(scenario: Scenario, options: Options) -> Side:
    survey = Survey()
    result = runner.observed_run(scenario, survey, runner.Options(**options))
    again = {name: options[name] for name in ("engine", "progress") if name in options}

    def replay(watcher: Watcher) -> Result:
        return runner.observed_run(scenario, watcher, runner.Options(keep_going=True, **again))

    about = list(facts.summary(result))
    side = Side(label="As run", result=result, survey=survey, replay=replay, facts=about)
    if result.engine != "builtin":
        side = _of_vllm(side)
    if step_ms := scenario.workload.step_ms:
        return replace(side, step_us=round(step_ms * 1000))
    return side if scenario.requests else replace(side, step_us=None)


def _of_vllm(side: Side) -> Side:
    """A changed copy of vLLM has the release's version, so its folder names it."""
    label, folder = side.result.engine.replace("vllm", "vLLM"), side.result.vllm_path
    if folder and (home := Path(folder).parent.name) not in _INSTALLED:
        label = f"vLLM in {short_name(home)}"
    return replace(side, label=label, settings=[folder] if folder else [])


def audit_side(recording: str, options: Options) -> Side:
    def audit(watcher: Watcher, **chosen: Any) -> Result:
        opened = Recording(Path(recording), options["settings"])
        return runner.observed_audit(opened, watcher, runner.Options(**chosen))

    survey = Survey()
    result = audit(survey, **{name: options[name] for name in options if name != "settings"})

    def replay(watcher: Watcher) -> Result:
        return audit(watcher, keep_going=True)

    about = list(facts.summary(result))
    return Side(label="As recorded", result=result, survey=survey, replay=replay, facts=about)


def with_twin(
    side: Side, scenario: Scenario, source: str, overrides: Options, options: Options
) -> list[Side]:
    """The faulty design comes first. `overrides` are those that `scenario` was loaded with."""
    is_fixed, builtin = overrides["fixed"], side.result.engine == "builtin"
    if side.result.status == "clean" and not (is_fixed and builtin):
        return [side]
    kept = {name: options[name] for name in (*_KERNEL_OPTIONS, "keep_going")}
    for twin, label in _twins(scenario, source, overrides):
        if builtin and replace(twin, expect=scenario.expect) == scenario:
            continue
        try:
            other = run_side(twin, kept)
        except InputError:
            continue  # vLLM runs layouts that the built-in engine does not.
        if other.result.status == side.result.status:
            continue
        mine, theirs = _differences(scenario, twin), _differences(twin, scenario)
        if is_fixed and other.result.status != "clean":
            faulty = replace(other, label="Faulty", settings=theirs)
            return [faulty, replace(side, label="Fixed", settings=mine)]
        if not builtin:
            return [side, replace(other, label=f"{label}, built in", settings=theirs)]
        faulty = replace(
            side, label="Faulty" if side.result.findings else side.label, settings=mine
        )
        return [faulty, replace(other, label=label, settings=theirs)]
    return [side]


def verdict_sides(verdict: CheckResult, deployment: Deployment, options: Options) -> list[Side]:
    """The run behind the verdict, and its requests under the first remedy."""
    about = list(deployment_facts.deployment(verdict))
    if verdict.scenario is None or verdict.result.status == "refused":
        side = Side(label="", result=verdict.result, survey=Survey(), replay=id, facts=about)
    else:
        side = run_side(parse(verdict.scenario), {"progress": options["progress"]})
    side = replace(side, label="As given", result=verdict.result, facts=about)
    if verdict.scenario is None or not verdict.remedies:
        return [side]
    mended = translate(verdict.remedies[0].applied(deployment).plan()).document
    workload = {key: verdict.scenario.get(key) for key in ("requests", "workload")}
    mended |= {key: value for key, value in workload.items() if value}
    kept = {name: options[name] for name in _KERNEL_OPTIONS if name in options}
    # On the same pool, the same blocks are drawn on both sides. It may be too small for the remedy.
    for blocks in (verdict.scenario["config"]["num_blocks"], mended["config"]["num_blocks"]):
        twin = {**mended, "config": {**mended["config"], "num_blocks": blocks}}
        other = run_side(parse(twin), kept)
        if other.result.status == "clean":
            return [
                side,
                replace(other, label="Mended", settings=deployment_facts.changes(verdict)[:1]),
            ]
    return [side]


def describe(verdict: CheckResult, deployment: Deployment) -> str:
    flags = shlex.join(deployment.flags.argv) or "no flags"
    is_drawn = verdict.runs > 1 and verdict.scenario is not None
    drawn = f" One of the verdict's {verdict.runs:,} runs is drawn." if is_drawn else ""
    return f"Under vLLM {deployment.version}, with {flags}.{drawn}"


def headlines(verdict: CheckResult) -> list[facts.Fact]:
    """With no finding to tell, an operator asks first how much the deployment holds."""
    kept = ("model", "capacity") if not verdict.is_faulty else ()
    return [
        *facts.unchecked(verdict.result.unchecked),
        *deployment_facts.advice(verdict),
        *(one for one in deployment_facts.deployment(verdict) if one[0] in kept),
    ]


def _twins(scenario: Scenario, source: str, overrides: Options) -> Iterator[tuple[Scenario, str]]:
    """The file's own fix, or its fault; failing that, the design with every known fix."""
    with suppress(InputError):  # It has no [fix].
        yield load(source, **{**overrides, "fixed": not overrides["fixed"]}), "Fixed"
        # A policy given with --set stands over the fix, and may be the very fault.
        settings = overrides["settings"].items()
        kept = {key: value for key, value in settings if not key.startswith("design.")}
        if not overrides["fixed"] and len(kept) < len(settings):
            yield load(source, **{**overrides, "fixed": True, "settings": kept}), "Fixed"
    if not overrides["fixed"]:
        sound = Design(preset="sound", **PRESETS["sound"])
        yield replace(scenario, design=sound, expect=Expect()), "Sound"


def _differences(one: Scenario, other: Scenario) -> list[str]:
    """The keys in which `one` differs, with its values."""
    found = [
        f"{key} = {dumps(as_document(value))}"
        for part in ("design", "kernel", "config", "worker", "transfer")
        for key, value in _differing(part, getattr(one, part), getattr(other, part))
        if key != "design.preset"
    ]
    more = len(found) - _SETTINGS_NAMED
    return found[:_SETTINGS_NAMED] + [f"and {more} more"] * (more > 0)


def _differing(key: str, mine: Any, theirs: Any) -> Iterator[tuple[str, Any]]:
    if mine == theirs:
        return
    if is_dataclass(mine) and type(mine) is type(theirs):
        for name in (field.name for field in fields(mine)):
            yield from _differing(f"{key}.{name}", getattr(mine, name), getattr(theirs, name))
    elif isinstance(mine, tuple) and isinstance(theirs, tuple) and len(mine) == len(theirs):
        for place, pair in enumerate(zip(mine, theirs, strict=True)):
            yield from _differing(f"{key}.{place}", *pair)
    else:
        yield key, mine
