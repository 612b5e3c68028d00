"""A deployment is a model under the flags of `vllm serve`. Ask vLLM whether it starts, and how."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from unittest.mock import patch

from sim.config.devices import ASCEND, DEVICES
from sim.engines.real.releases import Progress
from sim.engines.vllm.planning import ascend
from sim.engines.vllm.planning.asking import ask
from sim.engines.vllm.planning.command_line import (
    EXPANSION,
    UNSEEN_WORDS,
    Command,
    Given,
    by_flag,
    unseen_parts,
    without_secrets,
)
from sim.engines.vllm.planning.memory import Measured
from sim.engines.vllm.planning.plan import Answer, Query, Stage
from sim.engines.vllm.planning.source import Model
from sim.engines.vllm.project import releases
from sim.errors import InputError
from sim.status import Unchecked

DEFAULT_GPU, LARGEST_GPU = "h100", "b300"
FRONT_END = "Frontend"
_ONLY_NAMES = "--served-model-name", "--download-dir", "--hf-token", "--master-addr", "--seed"
_FOLLOWED = re.compile(r"VLLM_\w+|PYTORCH_CUDA_ALLOC_CONF")
_OF_THE_MACHINE = re.compile(
    r"VLLM_(LOGGING_\w+|HOST_IP|PORT|API_KEY|USE_MODELSCOPE|\w+_(ROOT|DIR|PATH))"
)


@dataclass
class Planned:
    answer: Answer
    models: list[Model]
    unchecked: list[Unchecked] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Deployment:
    model: str | None
    command: Command
    gpu: str | None
    version: str | None
    """With none, it is the vLLM that Python would import."""
    trusts_remote_code: bool = False
    measured: Measured | None = None

    @property
    def flags(self) -> list[Given]:
        return by_flag(self.command.words)

    @property
    def shown_flags(self) -> str:
        return without_secrets(shlex.join(self.command.words)) or "no flags"

    @property
    def variables(self) -> dict[str, str]:
        return {name: text for name, text in self._variables() if not EXPANSION.search(text)}

    def misspelt(self, answer: Answer) -> dict[Given, str]:
        """Each flag that the parser does not know stands with the one that it is very like."""
        unknown = (flag for flag in self.flags if flag.name and flag.name not in answer.flags)
        near = {flag: get_close_matches(flag.name, answer.flags, 1, 0.9) for flag in unknown}
        return {flag: names[0] for flag, names in near.items() if names}

    def with_flags(self, flags: list[Given]) -> "Deployment":
        """A log was about the flags as they were."""
        words = [word for flag in flags for word in flag.words]
        return replace(self, command=self.command._replace(words=words), measured=None)

    @contextmanager
    def in_force(self, progress: Progress | None = None) -> Iterator[None]:
        """Within this, vLLM's processes have the deployment's release and variables."""
        with patch.dict(os.environ, self.variables), releases.using(self.version, progress):
            yield

    def plan(self, meanwhile: Callable[[], object] = lambda: None) -> Planned:
        """Call it while the deployment is in force. It may raise `InputError`."""
        flags = [flag for flag in self.flags if not is_left_to_the_shell(flag)]
        gpu = self.gpu or DEFAULT_GPU
        is_ascend = DEVICES[gpu].platform == ASCEND
        words = ascend.words_for_vllm(flags) if is_ascend else self.with_flags(flags).command.words
        memory = self.measured.kv_memory_bytes if self.measured else None
        query = Query(tuple(words), self.model, gpu, self.trusts_remote_code, memory)
        planned = Planned(*ask(query, meanwhile))
        if planned.answer.refusal and planned.answer.weight_bytes and not memory:
            _doubt_the_memory(planned, query)
        if is_ascend and planned.models:
            planned.answer = ascend.as_on_ascend(planned.answer, flags, planned.models[0])
            planned.notes.append(ascend.NOTE)
        if not self.gpu and planned.answer.stage > Stage.FLAGS:
            _doubt_the_gpu(planned, query)
        planned.unchecked += self._unseen(planned.answer)
        return planned

    def _variables(self) -> Iterator[tuple[str, str]]:
        for name, text in self.command.variables.items():
            if _FOLLOWED.fullmatch(name) and not _OF_THE_MACHINE.fullmatch(name):
                yield name, text

    def _unseen(self, answer: Answer) -> Iterator[Unchecked]:
        yield from unseen_parts(self.command)
        for name, text in self._variables():
            if EXPANSION.search(text):
                yield Unchecked(f"{name}, which the shell fills in", "write its value out")
        for flag in filter(is_left_to_the_shell, self.flags):
            known, values = (
                answer.flags.get(flag.name),
                len(flag.words) - ("=" not in flag.words[0]),
            )
            if not (known and known.takes_a_value and values == 1):
                yield UNSEEN_WORDS
            elif known.section != FRONT_END and flag.name not in _ONLY_NAMES:
                yield Unchecked(f"{flag.name}, which the shell fills in", "write its value out")


def is_left_to_the_shell(flag: Given) -> bool:
    """The first word is the model, which kvsan may have been given in its own way."""
    words = flag.words if flag.name else flag.words[1:]
    return flag.name not in ("--model", "--model-path") and any(map(EXPANSION.search, words))


def _doubt_the_memory(planned: Planned, query: Query) -> None:
    """A refusal is certain only if it holds with nothing set aside for activations."""
    refusal = planned.answer.refusal
    planned.answer, _ = ask(replace(query, sets_memory_aside=False), lambda: None)
    if not planned.answer.refusal:
        what = f"whether vLLM starts: with the usual memory for activations it says: {refusal}"
        advice = "give the start-up's --log, or the --kv-cache-memory-bytes that vLLM measures"
        planned.unchecked.append(Unchecked(what, advice))


def _doubt_the_gpu(planned: Planned, query: Query) -> None:
    if not (refusal := planned.answer.refusal):
        planned.notes.append(f"an {DEFAULT_GPU} is assumed, as no --gpu is given")
        return
    with suppress(InputError):
        if ask(replace(query, gpu=LARGEST_GPU), lambda: None)[0].refusal:
            return
    what = f"whether vLLM starts: on an {DEFAULT_GPU} it would not, since {refusal}"
    planned.answer = replace(planned.answer, refusal=None, plan=None)
    planned.unchecked.append(Unchecked(what, "name your GPU with --gpu"))
