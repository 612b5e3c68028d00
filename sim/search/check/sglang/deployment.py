"""A model under the flags of `sglang serve`. Ask SGLang whether it starts, and how."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from sim.config.devices import CUDA, DEVICES
from sim.engines.real.releases import Progress
from sim.engines.sglang.planning.asking import ask
from sim.engines.sglang.project import releases
from sim.engines.vllm.planning.command_line import EXPANSION, UNSEEN_WORDS, unseen_parts
from sim.engines.vllm.planning.plan import Query, Stage
from sim.errors import CannotCheck
from sim.search.check.deployment import DEFAULT_GPU, Deployment, Planned, is_left_to_the_shell
from sim.status import Unchecked

_OF_THE_MACHINE = re.compile(r"\w+_(IP|PORT|KEY|ROOT|DIR|PATH|FILE|PACKAGE|PLUGINS|MODELSCOPE)")
_ONLY_NAMES = re.compile(r"--([\w-]*(host|port|api-key|addr)|served-model-name|node-rank)")


class SglangDeployment(Deployment):
    @contextmanager
    def in_force(self, progress: Progress | None = None) -> Iterator[None]:
        """Within this, SGLang's processes have the deployment's release and variables."""
        with patch.dict(os.environ, self.variables), releases.using(self.version, progress):
            yield

    def plan(self, meanwhile: Callable[[], object] = lambda: None) -> Planned:
        gpu = self.gpu or DEFAULT_GPU
        if DEVICES[gpu].platform != CUDA:
            raise CannotCheck(f"SGLang on {gpu}", "kvsan plans it only for NVIDIA's cards")
        flags = [flag for flag in self.flags if not is_left_to_the_shell(flag)]
        words = self.with_flags(flags).command.words
        query = Query(tuple(words), self.model, gpu, self.trusts_remote_code)
        planned = Planned(*ask(query, meanwhile), unchecked=[*self._left_open()])
        answer, doubt = planned.answer, None
        if answer.refusal and answer.stage > Stage.FLAGS and not self.gpu:
            doubt = f"on an {gpu}", "name your GPU with --gpu"
        elif answer.refusal and answer.stage == Stage.CACHE:
            if not ask(replace(query, sets_memory_aside=False), meanwhile)[0].refusal:
                doubt = "with the usual memory for CUDA", "raise --mem-fraction-static"
        elif answer.stage > Stage.FLAGS and not self.gpu:
            planned.notes.append(f"an {gpu} is assumed, as no --gpu is given")
        if doubt:
            what = f"whether SGLang starts: {doubt[0]} it says: {answer.refusal}"
            planned.answer = replace(answer, refusal=None, source=None)
            planned.unchecked.append(Unchecked(what, doubt[1]))
        return planned

    def _variables(self) -> Iterator[tuple[str, str]]:
        for name, text in self.command.variables.items():
            if name.startswith("SGLANG_") and not _OF_THE_MACHINE.fullmatch(name):
                yield name, text

    def _left_open(self) -> Iterator[Unchecked]:
        yield from unseen_parts(self.command)
        names = [name for name, text in self._variables() if EXPANSION.search(text)]
        for flag in filter(is_left_to_the_shell, self.flags):
            if len(flag.words) != 2 - ("=" in flag.words[0]) or not flag.name:
                yield UNSEEN_WORDS
            elif not _ONLY_NAMES.fullmatch(flag.name):
                names.append(flag.name)
        for name in names:
            yield Unchecked(f"{name}, which the shell fills in", "write its value out")
