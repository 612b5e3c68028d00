"""One of vLLM's engines, as the main loop drives it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.v1.request import Request as VllmRequest
from vllm.v1.request import RequestStatus

from sim.engines.core import Oldest
from sim.engines.device.log import Log
from sim.engines.step import Row, Step
from sim.engines.vllm.cpu.crashes import serving
from sim.engines.vllm.cpu.forward import Truth
from sim.engines.vllm.cpu.identities.front_end import FrontEnd
from sim.engines.vllm.cpu.start import Started
from sim.engines.vllm.cpu.tables import Tables
from sim.engines.vllm.free_queue import free_blocks
from sim.trace import events
from sim.trace.events import Cause
from sim.trace.request import Request

QUIET_STEPS = 6
"""A connector may need so many steps to act on what it has heard."""


class Node:
    """vLLM knows each request by its index, so that no user's id can mean anything to it."""

    def __init__(self, started: Started, truth: Truth, log: Log, version: str) -> None:
        self.core, self.workers, self._truth, self._log = started.core, started.workers, truth, log
        self._has_connector, self._version = started.plan.has_connector, version
        self._started = started
        self.pools = [pool for worker in self.workers for pool in worker.pools]
        self._pool, self.scheduler = self.pools[0], self.core.scheduler
        self.front_end = FrontEnd(started)
        manager = self.scheduler.kv_cache_manager
        self._block_pool = manager.block_pool
        self._tables = Tables(manager, [pool.name for pool in self.pools], log)
        truth.tables = self._tables.of
        self._known: dict[str, tuple[Request, Any]] = {}
        """It has the requests that have not ended, and those that still hold blocks."""
        self._live: set[str] = set()
        self._holding: dict[str, None] = {}
        self._furthest: dict[Request, int] = {}
        self._step, self._quiet_steps = Step(0), QUIET_STEPS
        self.on_output: Callable[[Request, Any], None] | None = None
        """It is given each `EngineCoreOutput`."""
        for worker in self.workers:
            worker.gpu.begin_run(log)
            worker.gpu.pages.takers, worker.forward.truth = self._tables.takers, truth
            worker.gpu.pages.is_watched_closely = started.plan.kv_transfer_config is not None
        self.scheduler.schedule = self._after(self.scheduler.schedule, self._scheduled)
        self._local_hits: dict[str, int] = {}
        if connector := self.scheduler.connector:
            connector.get_num_new_matched_tokens = partial(
                self._match, connector.get_num_new_matched_tokens
            )

    def live_requests(self) -> int:
        return len(self._live)

    def has_work_in_flight(self) -> bool:
        """An engine that never comes to rest is left alone after a while, and then counted."""
        is_busy = self.scheduler.has_requests() or self.core.batch_queue
        return self._has_transfers() or (bool(is_busy) and self._quiet_steps < QUIET_STEPS)

    def waits_for_others(self) -> bool:
        """The main loop allows for one batch in flight. A longer queue takes longer to empty."""
        depth = self.core.batch_queue_size
        is_deep = depth > 2 or self._started.plan.config.pipeline_parallel_size > 1
        return (self._has_connector or is_deep) and self._quiet_steps < max(QUIET_STEPS, depth + 1)

    def begin(self, step: Step) -> None:
        self._step, self._log.step = step, step.index
        for worker in reversed(self.workers):
            worker.gpu.select()
            with self._serving():
                worker.gpu.land_due()

    def add(self, request: Request, **sampling: Any) -> None:
        self._tell(events.Arrive, request)
        self._submit(request, **sampling)

    def _submit(self, request: Request, **sampling: Any) -> None:
        vocabulary, name = self._truth.vocabulary, str(request.index)
        vocabulary.add(request)
        with self._serving():
            limits = {"max_tokens": request.max_tokens, "stop_token_ids": [vocabulary.stop]}
            theirs = VllmRequest(
                request_id=name,
                sampling_params=SamplingParams(temperature=0, **limits | sampling),
                pooling_params=None,
                arrival_time=float(request.index),
                priority=request.priority,
                block_hasher=self.core.request_block_hasher,
                **self.front_end.inputs(
                    request, vocabulary.spell(request, 0, request.prompt_length)
                ),
            )
            self.core.add_request(theirs)
        self._known[name], self._quiet_steps = (request, theirs), 0
        self._live.add(name)

    def abort(self, request: Request, now: int) -> bool:
        if (name := str(request.index)) not in self._live:
            return False
        with self._serving():
            self.core.abort_requests([name])
        self._quiet_steps = 0
        self._follow([name])
        return True

    def call(self, function: Callable[[Any], Any]) -> Any:
        """Call the core between two steps. That may abort or preempt requests."""
        with self._serving():
            answer = function(self.core)
        self._quiet_steps = 0
        self._follow(sorted((n for n in self._live if self._known[n][1].is_finished()), key=int))
        return answer

    def advance(self, step: Step) -> None:
        with self._serving():
            outputs, has_run = self.core.step_fn()
            self.core.post_step(has_run)
        ended = []
        for output in (one for batch in (outputs or {}).values() for one in batch.outputs):
            if known := self._known.get(output.request_id):
                if output.new_token_ids:
                    step.emitted[known[0]] = len(output.new_token_ids)
                ended += [output.request_id] * output.finished
                if self.on_output:
                    self.on_output(known[0], output)
        for worker in self.workers:
            worker.gpu.kernels = None
            if worker.gpu.pages.is_watched_closely or worker.gpu.pages.expected_copies:
                worker.gpu.pages.compare(worker.gpu.compute)
            worker.gpu.pages.expected_copies = ()
        self._follow(ended)
        is_active = step.tokens or (outputs and step.emitted) or self._has_transfers()
        self._quiet_steps = 0 if is_active else self._quiet_steps + 1
        free, usable = self._block_pool.get_num_free_blocks(), self._pool.num_blocks - 1
        if free > usable - self._tables.blocks_held:
            self._tell(events.FreeQueue, self._free_queue(), None, True)
        self._tell(events.EndStep, step.time_us, len(step.rows), step.tokens, step.blocks_in_use)

    def drain(self, first_step: int) -> None:
        """Let a connector hear of its last transfers, and then account for every block."""
        self._quiet_steps, index = 0 if self._has_connector else QUIET_STEPS, first_step
        self.scheduler.has_requests = self.scheduler.should_schedule = lambda: (
            self._quiet_steps < QUIET_STEPS
        )
        while self._quiet_steps < QUIET_STEPS or self.core.batch_queue:
            self.begin(step := Step(index))
            self.advance(step)
            index += 1
        self._tell(events.FreeQueue, self._free_queue(), None, False, True)

    def oldest(self) -> Oldest:
        scheduler = self.scheduler
        queues = scheduler.running, getattr(scheduler, "skipped_waiting", ()), scheduler.waiting
        name = next((one.request_id for queue in queues for one in queue), min(self._live, key=int))
        request, theirs = self._known[name]
        progress = theirs.num_tokens, self._furthest.get(request, 0)
        return Oldest(request, bool(scheduler.running), progress)

    def why_not_admitted(self, request: Request) -> str:
        theirs, free = self._known[str(request.index)][1], self._block_pool.get_num_free_blocks()
        return (
            f"vLLM keeps its {theirs.num_tokens:,} tokens in the state {theirs.status.name}, with "
            f"nothing running and {free:,} of {self._pool.num_blocks - 1:,} usable blocks free"
        )

    def _scheduled(self, output: Any) -> None:
        """Tell what the scheduler has decided, before the worker acts on it."""
        self._follow([], list(output.num_scheduled_tokens), output)
        step, positions, self._truth.rows = self._step, self._truth.positions, {}
        for name, tokens in output.num_scheduled_tokens.items():
            request, theirs = self._known[name]
            drafts = min(tokens - 1, len(output.scheduled_spec_decode_tokens.get(name, ())))
            # With a step in flight, the scheduler has not yet heard of that step's rejections.
            start = min(
                theirs.num_computed_tokens - tokens,
                positions.get(request, theirs.num_computed_tokens),
            )
            row = Row(
                request,
                start,
                tokens,
                drafts,
                request not in positions,
                not theirs.is_prefill_chunk,
            )
            step.rows.append(self._truth.rows.setdefault(name, row))
        step.tokens = output.total_num_scheduled_tokens
        step.blocks_in_use = self._pool.num_blocks - 1 - self._block_pool.get_num_free_blocks()
        copies, takers = (
            [tuple(pair[:2]) for pair in output.kv_cache_block_copies or ()],
            self._tables.takers,
        )
        takers.update({to: takers[source] for source, to in copies if source in takers})
        for worker in self.workers:
            worker.gpu.pages.expected_copies = copies

    def _follow(self, ended: list[str], order: list[str] | None = None, output: Any = None) -> None:
        """Tell of the requests that have ended, and of all changes to the tables."""
        names = self._tables.names()
        for name in [name for name in self._holding if name not in names]:
            self._close(name)
        for name in ended:
            request, theirs = self._known[name]
            self._live.discard(name)
            self._furthest.pop(request, None)
            self._step.finished.append(request)
            self._tell(events.Finish, request, _cause(theirs))
            if name not in self._holding:
                del self._known[name]
        for name in sorted(names - self._holding.keys(), key=int):
            self._admit(name, output.num_scheduled_tokens.get(name, 0) if output else 0)
        if order is not None or self._has_connector:
            in_order = dict.fromkeys(
                name for name in (*(order or ()), *self._holding) if name in names
            )
            self._tables.update((name, self._known[name][0]) for name in in_order)

    def _admit(self, name: str, tokens: int) -> None:
        request, theirs = self._known[name]
        self._holding[name], found = None, theirs.num_computed_tokens - tokens
        is_loading = theirs.status == RequestStatus.WAITING_FOR_REMOTE_KVS
        local = min(self._local_hits.pop(name, 0), found)
        self._tell(events.Admit, request, *((local, found - local) if is_loading else (found, 0)))

    def _match(self, match: Callable[[Any, int], Any], theirs: Any, local_hit: int) -> Any:
        """Only the connector is told how much of a request that loads is in the prefix cache."""
        self._local_hits[theirs.request_id] = local_hit
        return match(theirs, local_hit)

    def _close(self, name: str) -> None:
        request, theirs = self._known[name]
        del self._holding[name]
        reached = self._truth.positions.pop(request, 0)
        if request in self._tables.of:
            self._tables.close(request, _cause(theirs))
        if not theirs.is_finished():
            self._furthest[request] = max(self._furthest.get(request, 0), reached)
            self._step.preempted.append(request)
            self._tell(events.Preempt, request, _cause(theirs) is Cause.FAILED)
        elif name not in self._live:
            del self._known[name]

    def _has_transfers(self) -> bool:
        return any(worker.gpu.jobs for worker in self.workers)

    def _free_queue(self) -> tuple[int, ...]:
        return tuple(free_blocks(self._block_pool.free_block_queue, self._pool.num_blocks))

    def _tell(self, kind: Callable[..., events.Event], *fields: Any) -> None:
        self._log.events.append(kind(self._log.step, self._pool.name, *fields))

    def _serving(self) -> Any:
        return serving(self._version, self._log.step, self._started)

    @staticmethod
    def _after(function: Callable[..., Any], then: Callable[[Any], None]) -> Callable[..., Any]:
        def followed(*arguments: Any, **options: Any) -> Any:
            then(answer := function(*arguments, **options))
            return answer

        return followed


def _cause(theirs: Any) -> Cause:
    if theirs.status == RequestStatus.FINISHED_ABORTED:
        return Cause.ABORTED
    if theirs.status == RequestStatus.PREEMPTED:
        return Cause.PREEMPTED
    has_failed = theirs.status == RequestStatus.FINISHED_ERROR or not theirs.is_finished()
    return Cause.FAILED if has_failed else Cause.FINISHED
