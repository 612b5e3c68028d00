"""Judge an engine that makes its own events, and fill in a result."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from sim.config.design import Design
from sim.config.schema import Scenario
from sim.engines.real.messages import Notes
from sim.faults.decisions import DECISIONS
from sim.result import Result
from sim.search.runner.inspection import Inspection, Watcher
from sim.search.runner.options import Options, connector_of
from sim.search.runner.outputs import Output
from sim.search.runner.summary import reachable_paths, summarize
from sim.status import NO_LOAD
from sim.trace.events import Event, Start
from sim.workload.feed import Feed

FEW_REQUESTS = 64
"""In a run of no more than this, every address is traced to the line that made it."""


class Run(Protocol):
    """An engine has started for one scenario."""

    start: Start
    notes: Notes

    def events(self) -> Iterator[list[Event]]:
        """Yield the events that follow `start`, a step at a time."""

    def close(self) -> None: ...


def names_sources(feed: Feed, options: Options) -> bool:
    return not options.is_search and feed.total <= FEW_REQUESTS


def judged(
    result: Result,
    scenario: Scenario,
    watcher: Watcher | None,
    options: Options,
    title: str,
    start: Callable[[Feed], Run],
) -> Result:
    """Fill in a blank result, for the engine of this title. It may raise `Refusal`."""
    from sim.trace.writer import EventWriter

    outputs: list[Output[Any]] = []
    with ExitStack() as cleanup:
        feed = Feed(scenario, cleanup)
        run = cleanup.enter_context(closing(start(feed)))
        inspection = Inspection(
            run.start,
            feed,
            target=options.target(),
            seed=scenario.seed,
            progress=options.progress,
            watcher=watcher,
        )
        steps = run.events()
        if options.events is not None:
            outputs.append(Output(Path(options.events), partial(EventWriter, run.start), cleanup))
            steps = outputs[-1].tap(steps)
        is_complete = inspection.replay(steps, options.keep_going)
        for output in outputs:
            output.finish(is_complete)
        unchecked, notes = list(feed.unchecked()), run.notes
        unseen = *feed.passed_over(), *_not_followed(scenario, title)
    result = replace(result, not_checked=(*unseen, *dict.fromkeys(notes.not_checked)))
    result = inspection.conclude(result)
    unchecked += [one for one in notes.unchecked if not (result.findings and one == NO_LOAD)]
    groups = [group for pool in run.start.pools for group in pool.groups]
    paths = dict.fromkeys(reachable_paths(scenario, groups, sees_evictions=False), 0)
    if connector_of(options.engine):
        paths["load"] = 0
    paths = {
        name: count for name, count in (paths | notes.paths).items() if name not in notes.no_paths
    }
    result = summarize(result, scenario, inspection, paths, *unchecked)
    for failure in filter(None, (output.failure for output in outputs)):
        failure.result = result
        raise failure
    return result


def _not_followed(scenario: Scenario, title: str) -> list[str]:
    unseen = [
        f"design.{key}: {title} follows its own policy"
        for key, decision in DECISIONS.items()
        if decision.policy_in(scenario.design) != decision.policy_in(Design())
    ]
    if scenario.recorded:
        unseen.append("the file's recorded steps: run schedules afresh, and audit checks them")
    return unseen
