"""Every engine is a subclass of `Engine`. docs/engines.md shows how to write one."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from sim.caches.groups import ceil_div
from sim.config.keys import not_followed
from sim.config.schema import Scenario
from sim.engines.model import step_cost_us
from sim.engines.real.messages import Notes
from sim.engines.real.project import Project
from sim.engines.step import Step
from sim.errors import CannotCheck, InputError, Refusal
from sim.result import Result
from sim.search.runner.inspection import Watcher
from sim.search.runner.options import Options
from sim.search.runner.shared import blank_result, refused
from sim.search.runner.steps_of_events import StepsOfEvents
from sim.search.runner.streamed import Run, judged
from sim.status import Status, Unchecked
from sim.trace.events import Crash, Event, Finish, Stall, Start
from sim.trace.request import Request
from sim.trace.unread import Unread
from sim.workload.feed import Feed

if TYPE_CHECKING:
    from sim.search.choices import Choices
    from sim.search.space import Document, Space

_KEYS_NAMED = 5


class Code(NamedTuple):
    """This is the code that an engine runs."""

    version: str = ""
    folder: str | None = None


class Engine:
    """A subclass needs only `follows` and `events`. The rest has defaults that build on them."""

    follows: ClassVar[tuple[str, ...]] = ()
    """These patterns match the keys that it follows. A scenario with any other is `unchecked`."""
    project: Project | None = None
    """It says how the engine's releases are fetched, if they are."""

    def __init__(self, name: str) -> None:
        self.name = name

    def events(
        self, scenario: Scenario, requests: Iterable[tuple[int, Request]]
    ) -> Iterable[list[Event]]:
        """Yield a list with the Start alone, and then the events of each step.

        Each request comes with the step at which it arrives. To refuse the configuration, raise
        `Refusal` before the Start. Any exception after it is a `crash`.
        """
        raise NotImplementedError

    @property
    def title(self) -> str:
        return self.project.title if self.project else self.name

    def code(self) -> Code:
        return Code()

    def out_of_reach(self, scenario: Scenario) -> list[str]:
        """List what a scenario asks for, and the engine cannot be given."""
        return list(not_followed(scenario, self.follows))

    def self_test(self) -> list[Unchecked]:
        """Say why a run without a finding would prove nothing on the code that is in force."""
        return []

    def start(self, scenario: Scenario, feed: Feed, options: Options) -> Run:
        return _InProcess(self, scenario, feed)

    def judge(self, scenario: Scenario, watcher: Watcher | None, options: Options) -> Result:
        if options.record is not None or options.diff:
            raise InputError(f"--engine {self.name} has no --record and no --diff; use --events")
        if keys := self.out_of_reach(scenario):
            more = f" and {len(keys) - _KEYS_NAMED:,} more" * (len(keys) > _KEYS_NAMED)
            what = f"{', '.join(keys[:_KEYS_NAMED])}{more}, which {self.title} cannot be given"
            raise CannotCheck(what, self._advice_on(keys[0]))
        result = self.run(scenario, watcher, options)
        return result.with_unchecked(*self.self_test()) if result.status == Status.CLEAN else result

    def _advice_on(self, key: str) -> str:
        table, _, name = key.partition(" ")[0].rpartition(".")
        known = [
            one.removeprefix(f"{table}.") for one in self.follows if one.startswith(f"{table}.")
        ]
        if near := [one for one in get_close_matches(name, known, 1, 0.85) if one != name]:
            return f"did you mean {near[0]}?"
        return "leave that out, or choose another --engine"

    def run(self, scenario: Scenario, watcher: Watcher | None, options: Options) -> Result:
        """Do what `judge` does, for a scenario that is within reach, and with no self-test."""
        version, folder = self.code()
        blank = blank_result(scenario.name, f"{self.name} {version}".strip())
        blank = replace(blank, vllm_path=folder)
        about = scenario, watcher, options, self.title
        try:
            return judged(blank, *about, lambda feed: self.start(scenario, feed, options))
        except Refusal as refusal:
            return refused(blank, refusal, options.target())

    def show_steps(self, scenario: Scenario, watch: Callable[[Step], None]) -> Result:
        """Make a run that shows each Step, with every row that has drafts."""
        return self.judge(scenario, StepsOfEvents(watch), Options(self.name, is_search=True))

    def generate(self, choose: "Choices", space: "Space") -> "Document":
        """Make a case for a search. It raises `BadValue` if the pinned keys do not go with it."""
        from sim.search.plain_cases import generate_plain

        return generate_plain(choose, space, self.follows)

    def keeps_its_engine(self, document: "Document") -> bool:
        """Say whether a search should try other traffic on this case's configuration."""
        return False

    def has_room(self, document: "Document") -> bool:
        """Say whether the pool holds each request alone. If so, a shrunk case's does too."""
        from sim.search.room import has_room

        return has_room(document)

    def lacks_room(self, document: "Document", place: str) -> bool:
        """Say whether a stall at this source is the fault of the case, whose pool is too small."""
        return not self.has_room(document)


class RealEngine(Engine):
    """It runs a project's own code in a process of its own, so `review` and `bisect` take it."""

    project: Project
    standard_models: ClassVar[Mapping[str, dict[str, Any]]]
    """Under each name stand the keys of `[config]` on which behaviour is compared."""


class _InProcess:
    def __init__(self, engine: Engine, scenario: Scenario, feed: Feed) -> None:
        self._requests, self._given, self._ended = iter(feed.requests()), 0, 0
        arrivals = self._arrivals(feed.step_us or step_cost_us(0))
        self.notes, self._name = Notes(), engine.name
        try:
            self._steps = iter(engine.events(scenario, arrivals))
            start, *others = next(self._steps)
            if others or not isinstance(start, Start):
                raise TypeError("its first list must hold the Start alone")
            self.start = start
        except (Refusal, InputError):
            raise
        except Exception as error:
            raise InputError(f"engine {engine.name} does not start: {error!r}") from None

    def events(self) -> Iterator[list[Event]]:
        step, unread = 0, Unread("step")
        pools = {pool.name: pool for pool in self.start.pools}
        try:
            for events in filter(None, self._steps):
                step = events[-1].step
                for event in events:
                    unread.note(event, pools[event.pool], event.step)
                    self._ended += (
                        isinstance(event, Finish | Stall) and event.pool == self.start.pool
                    )
                yield events
        except InputError:
            raise
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            source = f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}"
            yield [Crash(step, self.start.pool, f"{self._name} crashed: {error!r}", source=source)]
            return
        advice = f"let {self._name} yield a Read for each row"
        self.notes.unchecked += [Unchecked(part, advice) for part in unread.parts(self.start.pools)]
        if lost := self._given + sum(1 for _ in self._requests) - self._ended:
            what = f"{lost:,} of the requests, which never end"
            self.notes.unchecked.append(Unchecked(what, "yield a Finish or a Stall for each"))

    def _arrivals(self, step_us: int) -> Iterator[tuple[int, Request]]:
        for request in self._requests:
            self._given += 1
            yield ceil_div(request.arrival_us, step_us), request

    def close(self) -> None:
        pass
