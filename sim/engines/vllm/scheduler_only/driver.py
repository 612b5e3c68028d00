"""This module joins vLLM's own scheduler and the stand-in model into one Core."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from inspect import signature
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from vllm.sampling_params import SamplingParams
from vllm.v1.kv_cache_interface import MambaSpec
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.request import Request as VllmRequest
from vllm.v1.request import RequestStatus

from sim.config.schema import Scenario
from sim.engines.core import Oldest
from sim.engines.layout import Layout
from sim.engines.model import Drafter
from sim.engines.step import Checkpoint, Row, Step
from sim.engines.tables import Tables
from sim.engines.vllm.blame import serving, source_of, starting
from sim.engines.vllm.free_queue import free_blocks, walk
from sim.engines.vllm.scheduler_only.build import build
from sim.engines.vllm.scheduler_only.versions import Dialect
from sim.engines.vllm.scheduler_only.vocabulary import Vocabulary
from sim.trace.request import Request

AMPLE_BLOCKS = 4096


class VllmCore:
    """vLLM knows each request by its index, so that no user's id can mean anything to it."""

    def __init__(self, scenario: Scenario, layout: Layout, version: str) -> None:
        self._config, self._layout, self._version = scenario.config, layout, version
        self.vllm_version: str | None = version
        self.row_by_row = True
        with starting(version):
            self._dialect = Dialect(version)
            built = build(self._config, layout, self._dialect)
            self.scheduler, self._hasher, self.derived, self._specs = built
            self._manager = self.scheduler.kv_cache_manager
        self._drafter = Drafter(scenario)
        self._vocabulary = Vocabulary()
        self._tables = Tables(len(layout.groups))
        self._live: dict[str, tuple[Request, Any]] = {}
        self._furthest: dict[Request, int] = {}
        self._in_flight: tuple[Any, list[Row]] | None = None

    def live_requests(self) -> int:
        return len(self._live)

    def has_work_in_flight(self) -> bool:
        return bool(self._in_flight and self._in_flight[1])

    def waits_for_others(self) -> bool:
        return False

    def begin(self, step: Step) -> None:
        pass

    def add(self, request: Request) -> None:
        with self._serving(f"as {request.id} arrives"):
            theirs = VllmRequest(
                request_id=str(request.index),
                prompt_token_ids=self._vocabulary.spell(request, 0, request.prompt_length),
                sampling_params=SamplingParams(
                    max_tokens=request.max_tokens, stop_token_ids=self._vocabulary.stop_ids(request)
                ),
                pooling_params=None,
                arrival_time=float(request.index),
                priority=request.priority,
                block_hasher=self._hasher,
            )
            self.scheduler.add_request(theirs)
        self._live[theirs.request_id] = request, theirs

    def abort(self, request: Request, now: int) -> bool:
        if str(request.index) not in self._live:
            return False
        with self._serving(f"step {now}"):
            self.scheduler.finish_requests(str(request.index), RequestStatus.FINISHED_ABORTED)
        self._forget(request)
        return True

    def advance(self, step: Step) -> None:
        with self._serving(f"step {step.index}"):
            done: tuple[Any, list[Row]] | None = self._schedule(step), step.rows
            if self._config.async_scheduling:
                done, self._in_flight = self._in_flight, done
            if done:
                self._deliver(*done, step)
            if self._config.max_drafts and not self._config.async_scheduling:
                self._propose(step)
            in_no_table = self._config.num_blocks - 1 - self._tables.blocks_in_use
            may_defer = self._config.defer_block_free and step.finished
            if may_defer or self._manager.block_pool.get_num_free_blocks() != in_no_table:
                step.free_queue = self.free_queue()

    def oldest(self) -> Oldest:
        scheduler = self.scheduler
        queues = scheduler.running, getattr(scheduler, "skipped_waiting", ()), scheduler.waiting
        name = next((one.request_id for queue in queues for one in queue), next(iter(self._live)))
        request, theirs = self._live[name]
        progress = theirs.num_tokens, self._furthest.get(request, 0)
        return Oldest(request, bool(scheduler.running), progress)

    def why_not_admitted(self, request: Request) -> str:
        tokens, pool = self._live[str(request.index)][1].num_tokens, self._manager.block_pool
        return (
            f"vLLM does not admit its {tokens:,} tokens, with nothing running and "
            f"{pool.get_num_free_blocks():,} of {self._config.num_blocks - 1:,} usable blocks free"
        )

    def free_queue(self) -> list[int]:
        return free_blocks(self._manager.block_pool.free_block_queue, self._config.num_blocks)

    def free_queue_ends(self, head: int, tail: int) -> tuple[list[int], list[int], int]:
        """Walk in from both ends, so that the cost does not follow the size of the pool."""
        queue = self._manager.block_pool.free_block_queue
        length = queue.num_free_blocks
        first = walk(queue.fake_free_list_head, "next_free_block", head)
        last = walk(queue.fake_free_list_tail, "prev_free_block", min(tail, length - head))
        return first, last[::-1], length

    def _serving(self, when: str) -> AbstractContextManager[None]:
        return serving(self._version, when, self._fails_any_request)

    def _fails_any_request(self, source: str) -> bool:
        """Tell whether a fresh scheduler fails at `source` on a single token in an ample pool."""
        roomy = replace(self._config, num_blocks=self._config.num_blocks + AMPLE_BLOCKS)
        scheduler, hasher, *_ = build(roomy, self._layout, self._dialect)
        try:
            scheduler.add_request(
                VllmRequest("0", [0], SamplingParams(max_tokens=1), None, block_hasher=hasher)
            )
            scheduler.schedule()
        except Exception as error:
            return source_of(error) == source
        return False

    def _schedule(self, step: Step) -> Any:
        computed = {one.request_id: one.num_computed_tokens for one in self.scheduler.running}
        output = self.scheduler.schedule()
        for name in sorted(output.preempted_req_ids or (), key=int):
            request = self._live[name][0]
            self._furthest[request] = max(self._furthest.get(request, 0), computed.get(name, 0))
            step.preempted.append(request)
        self._tables.close(step.preempted)
        for name, tokens in output.num_scheduled_tokens.items():
            request, theirs = self._live[name]
            drafts = min(tokens - 1, len(output.scheduled_spec_decode_tokens.get(name, ())))
            admitted = request not in self._tables.of
            start, samples = theirs.num_computed_tokens - tokens, not theirs.is_prefill_chunk
            row = Row(request, start, tokens, drafts, admitted, samples)
            row.accepted = self._drafter.accepted(row, step.index)
            step.rows.append(row)
            if admitted:
                self._tables.open(request)
        # The output tells only of new blocks; releases show in the manager's own tables.
        for request in self._tables.of:
            for group, table in enumerate(self._manager.get_block_ids(str(request.index))):
                self._tables.replace(step, request, group, table)
        step.zero = list(output.new_block_ids_to_zero or ())
        step.copies = tuple((source, to) for source, to in output.kv_cache_block_copies or ())
        step.checkpoints = tuple(self._checkpoints(output, step.rows))
        step.tokens = output.total_num_scheduled_tokens
        free = self._manager.block_pool.get_num_free_blocks()
        step.blocks_in_use = self._config.num_blocks - 1 - free
        return output

    def _checkpoints(self, output: Any, rows: list[Row]) -> Iterator[Checkpoint]:
        """Ask vLLM's own code where this step stores Mamba's prefill checkpoints."""
        if self._dialect.schedules_checkpoints:
            for group, planned in (output.mamba_prefill_checkpoints or {}).items():
                for row in rows:
                    if (name := str(row.request.index)) in planned:
                        offset, block = planned[name]
                        yield Checkpoint(row.request, group, row.computed + offset, block)
            return
        alignment = getattr(self.scheduler, "mamba_prefill_checkpoint_alignment", None)
        prefills = [row for row in rows if row.tokens > 1 + row.drafts] if alignment else []
        for group, spec in enumerate(self._specs if prefills else ()):
            if isinstance(spec, MambaSpec):
                module = self._dialect.checkpoint_module()
                make = module.MambaPrefillCheckpointBuilder
                options = [alignment] * ("checkpoint_alignment" in signature(make).parameters)
                builder = make(self.scheduler.vllm_config, spec, *options)
                with patch.object(module, "async_tensor_h2d", torch.tensor):  # It would pin memory.
                    for row in prefills:
                        table = self._tables.of[row.request][group]
                        yield from _planned(builder, row, group, table)

    def _deliver(self, output: Any, rows: list[Row], step: Step) -> None:
        names = [str(row.request.index) for row in rows]
        live = {name: self._live[name] for name in names if name in self._live}
        before = {name: theirs.num_tokens for name, (_, theirs) in live.items()}
        sampled = [
            self._sample(row, live[name][1]) if row.samples and name in live else []
            for name, row in zip(names, rows, strict=True)
        ]
        result = self._dialect.model_output(ModelRunnerOutput, names, sampled)
        self.scheduler.update_from_output(output, result)
        for name, (request, theirs) in live.items():
            if theirs.num_tokens > before[name]:
                step.emitted[request] = theirs.num_tokens - before[name]
            if theirs.is_finished():
                step.finished.append(request)
                self._forget(request)

    def _sample(self, row: Row, theirs: Any) -> list[int]:
        request, known = row.request, theirs.num_tokens
        tokens = self._vocabulary.spell(request, known, known + 1 + row.accepted)
        if stop_ids := theirs.sampling_params.stop_token_ids:
            place = request.prompt_length + (request.stop_after or 0) - 1 - known
            if place < len(tokens):
                tokens[place] = stop_ids[0]
        return tokens

    def _propose(self, step: Step) -> None:
        rows = [row for row in step.rows if row.samples and str(row.request.index) in self._live]
        drafts = [[0] * self._drafter.proposed(row, step.index) for row in rows]
        names = [str(row.request.index) for row in rows]
        self.scheduler.update_draft_token_ids(DraftTokenIds(names, drafts))

    def _forget(self, request: Request) -> None:
        del self._live[str(request.index)]
        self._furthest.pop(request, None)
        self._tables.close([request])


def _planned(builder: Any, row: Row, group: int, table: list[int]) -> Iterator[Checkpoint]:
    """Ask the worker's metadata builder about a batch of this one row."""
    starts = torch.tensor([0, row.tokens])
    batch = SimpleNamespace(
        query_start_loc=starts,
        query_start_loc_cpu=starts,
        seq_lens_cpu_upper_bound=torch.tensor([row.computed + row.tokens]),
        block_table_tensor=torch.tensor([table]),
    )
    if (plan := builder.build(batch, [0])) and (block := int(plan.state_indices[0])):
        yield Checkpoint(row.request, group, row.computed + int(plan.checkpoint_offsets[0]), block)
