"""A page shows a run or an audit, often beside another design. This module makes those runs.

Beside a finding or a refusal stands the scenario under its `[fix]`, with or else without the
policies of `--set`, or failing that under the preset `sound`. That is always the built-in engine,
and it is left out if its status is the same. Beside `--fixed` stands the faulty design, and beside
an audit nothing. A step beyond the first 10,000 or so events needs a replay, for which the input
must be a file and not a pipe.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from itertools import groupby
from json import dumps
from pathlib import Path
from typing import Any

from sim.config.design import Design
from sim.config.load import load
from sim.config.schema import Expect, Scenario
from sim.config.write import as_document
from sim.engines.real.child import package_folder
from sim.errors import InputError
from sim.faults.presets import PRESETS
from sim.report.facts import summary
from sim.report.page.outline import Outline
from sim.report.page.touches import short_name
from sim.report.page.watching import Side, release_last_run
from sim.search import runner
from sim.search.runner import Options, Watcher
from sim.status import Status
from sim.trace.decode_run import expand
from sim.trace.events import DecodeRun, Event, Pool

STEPS_HELD_BACK = 2048
_SETTINGS_NAMED = 4
_INSTALLED = ("site-packages", "dist-packages")


def run_side(scenario: Scenario, options: Options) -> Side:
    release_last_run()
    outline, again = Outline(), Options(options.engine, keep_going=True, progress=options.progress)
    result = runner.observed_run(scenario, outline, options)

    def replay(watcher: Watcher) -> None:
        runner.observed_run(scenario, watcher, again)

    side = Side("As run", result, outline, replay, summary(result))
    project = runner.engine_named(options.engine).project
    if project and project.releases.checkout():
        side = replace(side, package=str(package_folder(project)))
    return _of_a_real_engine(side) if result.engine_version else side


def _of_a_real_engine(side: Side) -> Side:
    """A changed copy has the release's version, so its folder names it."""
    name, _, version = side.result.engine.partition(" ")
    title, folder = runner.engine_named(name).title, side.result.vllm_path
    label = f"{name.replace(title.lower(), title)} {version}"
    if folder and (home := Path(folder).parent.name) not in _INSTALLED:
        label = f"{title} in {short_name(home)}"
    return replace(side, label=label, settings=[folder] if folder else [])


def audit_side(path: Path, settings: Mapping[str, Any] | None, options: Options) -> Side:
    from sim.trace.reader import EventFile, is_event_file  # The page of a run needs no reader.

    outline = Outline()
    result = runner.observed_audit(path, settings, outline, options)

    def replay(watcher: Watcher) -> None:
        if is_event_file(path):
            file = EventFile(path)
            steps = _in_own_steps(file.steps(), outline.pools)
            runner.Inspection(file.start, file, watcher=watcher).replay(steps, keep_going=True)
        else:
            runner.observed_audit(path, settings, watcher, Options(keep_going=True))

    return Side("As recorded", result, outline, replay, summary(result))


def _in_own_steps(steps: Iterable[list[Event]], pools: dict[str, Pool]) -> Iterator[list[Event]]:
    """A file tells of decode rows late and in bulk. Put them in their steps, if those are held."""
    held: deque[list[Event]] = deque()
    by_step: dict[tuple[str, int], list[Event]] = {}
    for events in steps:
        told: list[Event] = []
        held.append(told)
        by_step[events[-1].pool, events[-1].step] = told
        for event in events:
            if not (isinstance(event, DecodeRun) and _is_at_hand(event, by_step)):
                told.append(event)
                continue
            for step, row in groupby(expand(event, pools[event.pool]), lambda one: one.step):
                home = by_step[event.pool, step]
                place = len(home) - (home is not told)  # An earlier step ends with its EndStep.
                home[place:place] = row
        if len(held) > STEPS_HELD_BACK:
            by_step.pop((held[0][-1].pool, held[0][-1].step), None)
            yield held.popleft()
    yield from held


def _is_at_hand(run: DecodeRun, by_step: dict[tuple[str, int], list[Event]]) -> bool:
    return all((run.pool, step) in by_step for step in range(run.step, run.step + run.rows))


def with_other_design(
    side: Side, scenario: Scenario, source: str, overrides: Mapping[str, Any], options: Options
) -> list[Side]:
    """Return the faulty design first. `overrides` are those given to `load`."""
    is_fixed, builtin = overrides["fixed"], not side.result.engine_version
    if side.result.status == Status.CLEAN and not (is_fixed and builtin):
        return [side]
    kept = replace(options, engine="builtin", record=None, events=None, diff=None)
    for design, label in _other_designs(scenario, source, overrides):
        if builtin and replace(design, expect=scenario.expect) == scenario:
            continue
        try:
            other = run_side(design, kept)
        except InputError:
            continue  # vLLM runs layouts that the built-in engine does not.
        if other.result.status == side.result.status:
            continue
        mine, theirs = _differences(scenario, design), _differences(design, scenario)
        if is_fixed and other.result.status != Status.CLEAN:
            faulty = replace(other, label="Faulty", settings=theirs)
            return [faulty, replace(side, label="Fixed", settings=mine)]
        if not builtin:
            return [side, replace(other, label=f"{label}, built in", settings=theirs)]
        faulty = replace(side, label="Faulty" if side.findings else side.label, settings=mine)
        return [faulty, replace(other, label=label, settings=theirs)]
    return [side]


def _other_designs(
    scenario: Scenario, source: str, overrides: Mapping[str, Any]
) -> Iterator[tuple[Scenario, str]]:
    """Yield the file's own fix or its fault, and then the design with every known fix."""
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
    """Return the keys in which `one` differs, with its values."""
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
