"""Step SGLang's scheduler for kvsan's main loop, and put all that it does into events."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from msgspec.structs import replace

from sim.engines.core import Oldest
from sim.engines.device.log import Log
from sim.engines.device.patching import returning
from sim.engines.device.vocabulary import Vocabulary
from sim.engines.sglang.cpu import media
from sim.engines.sglang.cpu.copies import Copies
from sim.engines.sglang.cpu.drafts import Drafts
from sim.engines.sglang.cpu.forward import Forward
from sim.engines.sglang.cpu.frees import Frees
from sim.engines.sglang.cpu.machine import SOURCE
from sim.engines.sglang.cpu.model import StandIn
from sim.engines.sglang.cpu.owners import Client, Owners
from sim.engines.sglang.cpu.pools import Pools, field_of
from sim.engines.sglang.cpu.sockets import Sockets
from sim.engines.sglang.cpu.start import reserved_tokens, start
from sim.engines.sglang.cpu.streams import Stream, current_stream, name_streams
from sim.engines.sglang.job import Job
from sim.engines.sglang.launch import override_if_there
from sim.engines.step import Step
from sim.errors import EngineCrash
from sim.trace import events
from sim.trace.events import COMPUTE, DEVICE, Cause
from sim.trace.request import Request

PATIENCE_STEPS = 200
"""Beyond its transfers' time, SGLang may take so many steps in which no request gets further."""
IDLE_STEPS = 2
"""SGLang checks its own books in a step in which it is idle."""
_READ_DONE = "shared_read_done_event", "war_fastpath_read_done_event"


class Node:
    def __init__(self, job: Job, log: Log) -> None:
        self._log = Stream.log = log
        current_stream().follows.clear()  # The default stream has served earlier runs.
        self._config, transfer = job.scenario.config, job.scenario.transfer
        self._patience = PATIENCE_STEPS + (4 * transfer.latency[-1] if transfer else 0)
        self.vocabulary = Vocabulary(Vocabulary.size_for(job.requests))
        self.paths: Counter[str] = Counter()
        self.turned_away: list[str] = []
        """SGLang gave these reasons for not taking a request."""
        self._clients: dict[str, Client] = {}
        """These have not both ended and given up their pages."""
        self._ended: dict[str, events.Event] = {}
        self._futile = self._idle = self._told = 0
        self.is_paused = False
        self._step = Step(0)
        self._drafts = Drafts(job, self._clients, self.vocabulary)
        if job.plan.arguments.get("speculative_algorithm") == "NGRAM":
            override_if_there("speculative.ngram_worker", NgramCorpus=self._drafts.corpus)
        StandIn.drafting = self._drafts.eagle
        self.sockets = Sockets()
        self.scheduler = scheduler = start(job.plan, self.vocabulary.size)
        self._context = self._config.max_model_len - reserved_tokens(
            job.plan, scheduler.server_args
        )
        self._runner = runner = scheduler.tp_worker.model_runner
        pools = self._pools = Pools(scheduler, job.plan)
        if job.names_sources:
            Frees(pools, scheduler.token_to_kv_pool_allocator)
        self._owners = Owners(pools, log, self.paths)
        self._forward = Forward(pools, self._clients, self.vocabulary, log, self.paths)
        self._copies = Copies(scheduler, pools, log, self.paths)
        self.pools = *(pool.declared for pool in pools.all), *self._copies.hosts
        runner.model.serving = self._serve
        runner.attn_backend.update_mamba_state_after_mtp_verify = self._commit_states
        scheduler._add_request_to_queue = self._noting(scheduler._add_request_to_queue)
        scheduler.tree_cache.pretty_print = returning(None)  # It would print as it runs out.
        controller = getattr(scheduler.tree_cache, "cache_controller", None)
        runner.forward_stream.name = COMPUTE
        name_streams(scheduler, runner, controller, getattr(controller, "l2_transfer_engine", None))
        log.events.clear()

    def live_requests(self) -> int:
        return len(self._clients) - len(self._ended)

    def has_work_in_flight(self) -> bool:
        return self._idle < IDLE_STEPS

    def waits_for_others(self) -> bool:
        return self._futile < self._patience

    def begin(self, step: Step) -> None:
        self._step, self._log.step, self._told = step, step.index, len(self._log.events)

    def add(self, request: Request) -> None:
        self.vocabulary.add(request)
        self._clients[rid := _rid(request)] = Client(request)
        self._log.events.append(events.Arrive(self._log.step, DEVICE, request))
        self._told, self._idle = len(self._log.events), 0
        if (room := self._context - request.prompt_length) < 1:
            self._end(rid, {"type": "abort", "message": "a prompt leaves no room in the context"})
            return
        ids = self.vocabulary.spell(request, 0, request.prompt_length)
        mm_inputs = media.processed(request, ids)
        self.sockets.generate(
            rid,
            ids,
            {
                "max_new_tokens": min(request.max_tokens, room),
                "stop_token_ids": [self.vocabulary.stop],
            },
            priority=request.priority if self._config.policy == "priority" else None,
            salt=request.identity.salt,
            lora_id=self._clients[rid].lora_id,
            mm_inputs=mm_inputs,
        )

    def abort(self, request: Request, now: int) -> bool:
        if (rid := _rid(request)) not in self._clients or rid in self._ended:
            return False
        self._clients[rid].is_aborted = True
        self.sockets.control("AbortReq", rid=rid)
        return True

    def abort_all(self) -> None:
        for client in self._clients.values():
            client.is_aborted = True
        self.sockets.control("AbortReq", rid="", abort_all=True)

    def advance(self, step: Step) -> None:
        self._futile += not self.is_paused
        self._forward.spans = []
        self.sockets.turn(self.scheduler.run_event_loop)
        for rid, reason in self.sockets.endings():
            self._end(rid, reason)
        self._tell_owners()
        for rid in [rid for rid in self._ended if not self._clients[rid].holds_pages]:
            self._log.events.append(replace(self._ended.pop(rid), step=step.index))
            del self._clients[rid]
        if self._owners.is_small:
            self._log.events += self._owners.free_queues(drained=False)
        in_use = sum(len(one.tables.get(self._pools.all[0], ())) for one in self._clients.values())
        in_use = min(in_use, self.pools[0].num_blocks - 1)
        about = step.time_us, len(self._forward.spans), step.tokens, in_use
        self._log.events.append(events.EndStep(step.index, DEVICE, *about))
        is_idle = not self.live_requests() and self.scheduler.is_fully_idle()
        self._idle = self._idle + 1 if is_idle else 0
        self._futile *= not is_idle
        if self._futile > self._patience and (step.tokens or not self.live_requests()):
            raise EngineCrash(f"SGLang has got no further in {self._futile} busy steps", "")

    def oldest(self) -> Oldest:
        waiting = (one for rid, one in self._clients.items() if rid not in self._ended)
        return Oldest(next(waiting).request, False, (0, 0))

    def why_not_admitted(self, request: Request) -> str:
        return f"SGLang has scheduled nothing for {self._futile} steps"

    def drain(self) -> None:
        """Whatever is still held now has leaked."""
        self._told = len(self._log.events)
        self._tell_owners(with_tree=True)
        self._log.events += self._ended.values()
        self._log.events += self._owners.free_queues(drained=True)
        told = len(self._log.events)
        self._pools.evict_all()  # A node that is still locked stays, and so shows as a leak.
        self._log.events[told:] = self._owners.evictions()
        self._log.events += *self._owners.free_queues(drained=True), *self._copies.free_queues()

    def _serve(self, batch: Any, input_ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        self._tell_owners()
        if batch.forward_mode.is_decode():
            # A decode's CUDA graph lets the scheduler go on once it has read the shared tables.
            for name in filter(vars(self._runner).__contains__, _READ_DONE):
                setattr(self._runner, name, current_stream().record_event())
        logits = self._forward.run(batch, input_ids, positions)
        if current_stream() is not self._runner.forward_stream:
            # Without overlap, the scheduler reads the sampled tokens before it goes on.
            current_stream().record_event().synchronize()
        for span in self._forward.spans:
            if (kept := span.start + len(span.path)) > span.client.reached:
                span.client.reached, self._futile = kept, 0
        self._drafts.draw(
            self._forward.spans, self._log.step, batch.forward_mode.is_target_verify()
        )
        self._step.tokens += len(input_ids)
        self._told = len(self._log.events)
        return logits

    def _commit_states(self, **arguments: Any) -> None:
        self._forward.commit_states(**arguments)
        self._told = len(self._log.events)

    def _tell_owners(self, with_tree: bool = False) -> None:
        """Pages change hands before the copies that were issued since the last call."""
        clients = [one for one in self._clients.values() if one.req]
        told = self._owners.update(clients, with_tree or self._owners.is_small)
        for client in clients:
            if client.is_admitted and field_of(client.req, "req_pool_idx") is None:
                client.is_admitted = False
                if not (client.req.finished() or client.is_aborted):
                    told.append(events.Preempt(self._log.step, DEVICE, client.request))
        self._log.events[self._told : self._told] = told

    def _noting(self, add_request_to_queue: Callable[..., None]) -> Callable[..., None]:
        def noted(req: Any, *arguments: Any, **options: Any) -> None:
            client = self._clients[req.rid]
            if client.req is None and (refusal := req.to_finish or req.finished_reason):
                self._end(req.rid, refusal.to_json())  # It would run on one made-up token.
            else:
                client.req = req
                add_request_to_queue(req, *arguments, **options)

        return noted

    def _end(self, rid: str, reason: dict[str, Any]) -> None:
        if rid not in self._clients or rid in self._ended:
            return
        client, self._futile = self._clients[rid], 0
        about, is_abort = (self._log.step, DEVICE, client.request), reason["type"] == "abort"
        self._ended[rid] = events.Finish(*about, Cause.ABORTED if is_abort else Cause.FINISHED)
        if is_abort and not client.is_aborted:
            message = " ".join(str(reason.get("message")).split())
            if client.req is None:
                self.turned_away.append(message)
            else:
                said, source = f'SGLang aborts it, and says "{message}"', reason.get(SOURCE)
                self._ended[rid] = events.Stall(*about, said, source=source)


def _rid(request: Request) -> str:
    """An abort hits every request whose id begins with the one that it names."""
    return f"{request.index}."
