"""A deployment is a model under a server's flags. Its engine says whether it starts, and how."""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import ClassVar, Self
from unittest.mock import patch

from sim.engines.planning.asking import Planner
from sim.engines.planning.command_line import (
    EXPANSION,
    UNSEEN_WORDS,
    Command,
    Given,
    by_flag,
    unseen_parts,
    without_secrets,
)
from sim.engines.planning.plan import Answer, Flag, Measured, Query, Stage
from sim.engines.planning.source import Model
from sim.engines.real.project import Project
from sim.engines.real.releases import Progress
from sim.errors import InputError
from sim.status import Unchecked

DEFAULT_GPU, LARGEST_GPU = "h100", "b300"


@dataclass
class Planned:
    answer: Answer
    models: list[Model]
    unchecked: list[Unchecked] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Deployment(ABC):
    engine: ClassVar[str]
    planner: ClassVar[Planner]
    set_aside: ClassVar[str]
    """The plan can only estimate the memory that this takes."""
    advice_on_memory: ClassVar[str]

    model: str | None
    command: Command
    gpu: str | None
    version: str | None
    """With none, it is the release that Python would import."""
    trusts_remote_code: bool = False
    measured: Measured | None = None

    @property
    def project(self) -> Project:
        return self.planner.project

    @property
    def flags(self) -> list[Given]:
        return by_flag(self.command.words)

    @property
    def shown_flags(self) -> str:
        return without_secrets(shlex.join(self.command.words)) or "no flags"

    @property
    def variables(self) -> dict[str, str]:
        return {name: text for name, text in self._variables() if not EXPANSION.search(text)}

    def unknown_flags(self, answer: Answer) -> list[Given]:
        return [flag for flag in self.flags if flag.name and not known_as(flag.name, answer)]

    def misspelt(self, answer: Answer) -> dict[Given, str]:
        """Each flag that the parser does not know stands with the one that it is very like."""
        unknown = self.unknown_flags(answer)
        near = {flag: get_close_matches(flag.name, answer.flags, 1, 0.9) for flag in unknown}
        return {flag: names[0] for flag, names in near.items() if names}

    def with_flags(self, flags: list[Given]) -> Self:
        """A log was about the flags as they were."""
        words = [word for flag in flags for word in flag.words]
        return replace(self, command=self.command._replace(words=words), measured=None)

    @contextmanager
    def in_force(self, progress: Progress | None = None) -> Iterator[None]:
        """Within this, the engine's processes have the deployment's release and variables."""
        releases = self.project.releases
        with patch.dict(os.environ, self.variables), releases.using(self.version, progress):
            yield

    def plan(self, meanwhile: Callable[[], object] = lambda: None) -> Planned:
        """Call it while the deployment is in force. It may raise `InputError`."""
        kept = self.with_flags([flag for flag in self.flags if not is_left_to_the_shell(flag)])
        gpu, words = self.gpu or DEFAULT_GPU, tuple(kept.command.words)
        query = Query(
            words,
            self.model,
            gpu,
            self.trusts_remote_code,
            self.measured,
            runs_the_module=self.command.runs_the_module,
        )
        planned = self._ask(query, meanwhile)
        if not self.gpu and planned.answer.stage > Stage.FLAGS:
            self._doubt_the_gpu(planned, query)
        answer, unseen = planned.answer, [*self._unseen(planned.answer)]
        if unseen and answer.refusal and answer.stage > Stage.FLAGS:  # That part may mend it.
            why = f"without what the shell adds, it says: {answer.refusal}"
            planned.answer = replace(answer, refusal=None, source=None, plan=None)
            unseen.append(self._may_not_start(why, unseen[0].advice))
        planned.unchecked += unseen
        return planned

    def may_lose(self, name: str, answer: Answer) -> bool:
        """Say whether it would still be the user's deployment without this flag."""
        return True

    @abstractmethod
    def _follows(self, variable: str) -> bool:
        """Say whether the engine is given this variable of the command's."""

    @abstractmethod
    def _shapes_nothing(self, name: str, flag: Flag) -> bool:
        """Say whether the verdict is the same for any value of this flag."""

    def _ask(self, query: Query, meanwhile: Callable[[], object]) -> Planned:
        planned = Planned(*self.planner.ask(query, meanwhile))
        if planned.answer.refusal and planned.answer.weight_bytes and not query.measured:
            self._doubt_the_memory(planned, query)
        return planned

    def _doubt_the_memory(self, planned: Planned, query: Query) -> None:
        """A refusal is certain only if it holds with nothing set aside."""
        refusal = planned.answer.refusal
        planned.answer, _ = self.planner.ask(replace(query, sets_memory_aside=False))
        if not planned.answer.refusal:
            what = f"with the usual memory for {self.set_aside} it says: {refusal}"
            planned.unchecked.append(self._may_not_start(what, self.advice_on_memory))

    def _doubt_the_gpu(self, planned: Planned, query: Query) -> None:
        if not (refusal := planned.answer.refusal):
            planned.notes.append(f"an {DEFAULT_GPU} is assumed, as no --gpu is given")
            return
        with suppress(InputError):
            if self.planner.ask(replace(query, gpu=LARGEST_GPU))[0].refusal:
                return
        what = f"on an {DEFAULT_GPU} it would not, since {refusal}"
        planned.answer = replace(planned.answer, refusal=None, source=None, plan=None)
        planned.unchecked.append(self._may_not_start(what, "name your GPU with --gpu"))

    def _may_not_start(self, why: str, advice: str) -> Unchecked:
        return Unchecked(f"whether {self.project.title} starts: {why}", advice)

    def _variables(self) -> Iterator[tuple[str, str]]:
        return (one for one in self.command.variables.items() if self._follows(one[0]))

    def _unseen(self, answer: Answer) -> Iterator[Unchecked]:
        yield from unseen_parts(self.command)
        for name, text in self._variables():
            if EXPANSION.search(text):
                yield Unchecked(f"{name}, which the shell fills in", "write its value out")
        for flag in filter(is_left_to_the_shell, self.flags):
            known, values = (
                known_as(flag.name, answer),
                len(flag.words) - ("=" not in flag.words[0]),
            )
            if not (known and answer.flags[known].takes_a_value and values == 1):
                yield UNSEEN_WORDS
            elif not self._shapes_nothing(known, answer.flags[known]):
                yield Unchecked(f"{flag.name}, which the shell fills in", "write its value out")


def is_left_to_the_shell(flag: Given) -> bool:
    """The first word is the model, which kvsan may have been given in its own way."""
    words = flag.words if flag.name else flag.words[1:]
    return flag.name not in ("--model", "--model-path") and any(map(EXPANSION.search, words))


def known_as(name: str, answer: Answer) -> str | None:
    """Return the parser's flag of this name, or else the only one that begins so."""
    if name in answer.flags:
        return name
    longer = [one for one in answer.flags if name.startswith("--") and one.startswith(name)]
    return longer[0] if len(longer) == 1 else None
