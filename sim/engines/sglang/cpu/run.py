"""Run a scenario on SGLang's scheduler, and yield its events."""

import random
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack

from sim.caches.groups import Kind
from sim.engines.device.log import Log
from sim.engines.device.sources import Sources
from sim.engines.loop import Engine
from sim.engines.real.messages import Notes
from sim.engines.sglang.cpu.calls import operated
from sim.engines.sglang.cpu.crashes import serving, starting
from sim.engines.sglang.cpu.node import Node
from sim.engines.sglang.cpu.stubs import Stub
from sim.engines.sglang.job import Job
from sim.engines.sglang.plan import ENCODER
from sim.engines.timeline import Timeline
from sim.errors import EngineCrash
from sim.status import Unchecked
from sim.trace.events import DEVICE, Crash, Event, Stall, Start
from sim.trace.request import Request

NO_PATHS = (
    *("page-changed-group", "page-changed-format", "leftovers-loaded", "same-step-hit"),
    *("mid-prefill-preemption", "failed-load", "abort-during-load"),
)
"""Each pool has one group, the tree holds only what is computed, and a load is part of a pass."""
_BRANCHING = "speculative_eagle_topk", "speculative_ngram_max_bfs_breadth"


class Runs:
    """Each run has an engine of its own, which starts in a twentieth of a second."""

    def __init__(self, version: str) -> None:
        self.version, self.notes = version, Notes()

    def events(self, job: Job, requests: Iterable[Request]) -> Generator[list[Event], None, None]:
        """Yield the Start alone, and then the events of each step."""
        self.notes, log, Stub.is_armed = Notes(), _log(job), False
        with starting(self.version):
            node = Node(job, log)
        self.notes.paths, Stub.is_armed = node.paths, True
        self.notes.no_paths = NO_PATHS
        self.notes.token_capacity = node.scheduler.max_total_num_tokens
        self.notes.traits = [pool.groups[0] for pool in node.pools[1:] if pool.tiles]
        self.notes.not_checked += _blind_spots(job)
        with ExitStack() as cleanup:
            cleanup.callback(node.sockets.close)
            yield [Start(0, DEVICE, node.pools, log.is_concurrent)]
            if job.names_sources:
                cleanup.enter_context(Sources())
            try:
                with serving(self.version):
                    engine = Engine(job.scenario, operated(node, job), Timeline(job.step_us))
                    for step in engine.steps(requests):
                        if step.stalled:  # It may be stuck for good, so the run ends here.
                            yield [*log.take(), Stall(step.index, DEVICE, *step.stalled)]
                            return
                        yield log.take()
                    node.drain()
            except EngineCrash as crash:
                source = crash.source or None
                log.events.append(Crash(log.step, DEVICE, crash.message, source=source))
            self._note_gaps(job, node)
            yield log.take()

    def _note_gaps(self, job: Job, node: Node) -> None:
        if reasons := node.turned_away:
            what = f"{len(reasons):,} of {job.requests:,} requests, which SGLang turns away"
            advice = "raise max_model_len or num_blocks, or take those requests out"
            self.notes.unchecked.append(Unchecked(f"{what} ({reasons[0]})", advice))
        if node.vocabulary.is_ambiguous:
            what = f"more than {node.vocabulary.size:,} outputs that follow one prompt"
            self.notes.unchecked.append(Unchecked(what, "replay fewer equal prompts at a time"))


def _log(job: Job) -> Log:
    transfer, rng = job.scenario.transfer, random.Random(job.scenario.seed)
    least, most = (transfer.latency[0], transfer.latency[-1]) if transfer else (1, 1)
    return Log(is_concurrent=bool(transfer), latency=lambda: rng.randint(least, most))


def _blind_spots(job: Job) -> Iterator[str]:
    if job.plan.groups[Kind.FULL].dtype != "bf16":
        yield "how SGLang converts and scales values for this format"
    if job.scenario.config.lookahead_slots:
        yield "the pool of EAGLE's head, which only costs acceptance"
    if any(job.plan.arguments.get(name, 1) > 1 for name in _BRANCHING):
        yield "other shapes of draft trees than the seed draws"
    if any(request.adapter for request in job.scenario.requests):
        yield "the loading of adapters: only their ids reach SGLang"
    if any(request.media for request in job.scenario.requests):
        yield ENCODER
