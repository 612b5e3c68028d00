"""Run a scenario on vLLM's engines, and yield its events."""

import gc
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from random import Random
from secrets import randbelow

from sim.engines.device.graphs import Graph
from sim.engines.device.log import Log
from sim.engines.device.sources import Sources
from sim.engines.device.tags import Tags
from sim.engines.device.vocabulary import Vocabulary
from sim.engines.loop import Engine
from sim.engines.model import Drafter
from sim.engines.real.messages import Notes
from sim.engines.step import Step
from sim.engines.timeline import Timeline
from sim.engines.vllm.cpu.connectors import shut_down_connectors
from sim.engines.vllm.cpu.connectors.pair import DecodeNode
from sim.engines.vllm.cpu.connectors.store import Store, crashed_at_start_up
from sim.engines.vllm.cpu.crashes import starting
from sim.engines.vllm.cpu.forward import Truth
from sim.engines.vllm.cpu.identities.calls import operated
from sim.engines.vllm.cpu.node import Node
from sim.engines.vllm.cpu.start import Started, start
from sim.engines.vllm.cpu.versions import forget_requests
from sim.engines.vllm.job import Job
from sim.engines.vllm.traits import is_v1, traits_of
from sim.errors import EngineCrash
from sim.status import Unchecked
from sim.trace.events import DEVICE, PREFILL, Crash, Event, Finish, Stall, Start
from sim.trace.request import Request

GARBAGE_BYTES = 1 << 27


class Runs:
    """It keeps the engine of a run that came to its end, for the next."""

    def __init__(self, version: str) -> None:
        self.version = version
        self._idle: Started | None = None
        self._first_tag, self._pool_bytes = 1, 0
        self.notes = Notes()
        """These are about the latest run."""

    def events(self, job: Job, requests: Iterable[Request]) -> Generator[list[Event], None, None]:
        """Yield the Start alone, and then the events of each step."""
        # A store that outlives the run must not know its prompts from another.
        first_id = randbelow(1 << 30) if job.plan.kv_transfer_config else 0
        vocabulary = Vocabulary(Vocabulary.size_for(job.requests), first_id)
        self.notes = Notes()
        idle, self._idle = self._idle, None
        if not (
            job.may_reuse
            and idle
            and (idle.plan, idle.vocabulary_size) == (job.plan, vocabulary.size)
        ):
            idle, self._first_tag = None, 1
            shut_down_connectors()
            self._collect_garbage(job.plan.block_bytes * job.plan.config.num_blocks)
        with ExitStack() as cleanup:
            cleanup.callback(lambda: None if self._idle else shut_down_connectors())
            log = _log(job, self._first_tag)
            try:
                started, node = self._node(job, idle, vocabulary, log, cleanup)
            except EngineCrash as crash:
                yield from crashed_at_start_up(job, crash)
                return
            self.notes.traits = traits_of(started.core, started.workers[0].model_runner)
            cache_config = started.core.vllm_config.cache_config
            self.notes.token_capacity = getattr(cache_config, "kv_cache_size_tokens", None)
            yield [Start(0, DEVICE, tuple(node.pools), log.is_concurrent)]
            if job.names_sources:
                cleanup.enter_context(Sources())
            try:
                yield from self._steps(job, started, node, log, requests)
            except EngineCrash as crash:
                yield [*log.take(), Crash(log.step, DEVICE, crash.message, source=crash.source)]
                return
            if vocabulary.is_ambiguous:
                what = f"more than {vocabulary.size:,} outputs that follow one prompt"
                self.notes.unchecked.append(Unchecked(what, "replay fewer equal prompts at a time"))
            if job.may_reuse and job.plan.is_reusable and not job.plant:
                self._idle, self._first_tag = started, log.tags.next
            yield log.take()

    def _collect_garbage(self, pool_bytes: int) -> None:
        """An old engine has cycles, and Python counts its objects and not its tensors' bytes."""
        if self._pool_bytes > GARBAGE_BYTES:
            gc.collect()
            self._pool_bytes = 0
        self._pool_bytes += pool_bytes

    def _node(
        self, job: Job, idle: Started | None, vocabulary: Vocabulary, log: Log, cleanup: ExitStack
    ) -> tuple[Started, Node]:
        def truth_of(started: Started) -> Truth:
            judges_drafter = _judges_drafter(job, started, self.notes)
            return Truth(vocabulary, Drafter(job.scenario), judges_drafter)

        if job.plan.transfer and job.plan.transfer.source == PREFILL:
            pair = DecodeNode(job, vocabulary.size, truth_of, log, self.version, cleanup)
            return pair.started, pair
        store = Store(job, self.notes, self.version, cleanup)
        with starting(self.version):
            if idle:
                idle.core.scheduler = idle.new_scheduler()
                for worker in idle.workers:
                    forget_requests(worker.model_runner)
            started = idle or start(job.plan, vocabulary.size)
        if job.plant:
            job.plant(started.core.scheduler)
        store.attach(node := Node(started, truth_of(started), log, self.version), log)
        return started, node

    def _steps(
        self, job: Job, started: Started, node: Node, log: Log, requests: Iterable[Request]
    ) -> Iterator[list[Event]]:
        paths, replays = self.notes.paths, Graph.replays
        engine = Engine(job.scenario, operated(node, job, self.notes), Timeline(job.step_us))
        for step in engine.steps(requests):
            if job.plan.cuda_graphs:
                paths["graph-replay"] = Graph.replays - replays
            if log.checkpoints:
                paths["prefill-checkpoint"] = log.checkpoints
            yield _with_stall(step, log.take(), started.refused_at)
        node.drain(log.step + 1)


def _judges_drafter(job: Job, started: Started, notes: Notes) -> bool:
    """The V1 runner leaves gaps in the head's cache on purpose, which only cost acceptance."""
    is_asked_for = any(group.drafter for group in job.scenario.config.groups)
    if is_asked_for or not (job.plan.drafter and is_v1(started.workers[0].model_runner)):
        return True
    notes.not_checked.append(
        "what EAGLE's head reads under the V1 runner, unless a group is its own"
    )
    return False


def _log(job: Job, first_tag: int) -> Log:
    transfer, rng = job.scenario.transfer, Random(job.scenario.seed)
    least, most = (transfer.latency[0], transfer.latency[-1]) if transfer else (1, 3)
    # A transfer that lands in its first step has done so before the scheduler looks again.
    return Log(
        tags=Tags(first_tag),
        is_concurrent=job.plan.has_connector,
        latency=lambda: rng.randint(least, most) - 1,
    )


def _with_stall(step: Step, events: list[Event], refused_at: str | None) -> list[Event]:
    """The main loop aborts a request that can never finish, and that is no client's doing."""
    if not step.stalled:
        return events
    request, reason = step.stalled
    kept = [one for one in events if not (isinstance(one, Finish) and one.request is request)]
    if refused_at:
        reason += "; with so few blocks for max_model_len, vLLM would refuse to start"
    return [*kept, Stall(step.index, step.pool, request, reason, source=refused_at)]
