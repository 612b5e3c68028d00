"""Turn a forward pass into events, from the slots, tables and lengths that the model is handed."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from sim.caches.groups import round_down
from sim.engines.device.log import Log
from sim.engines.device.sources import Sources
from sim.engines.device.vocabulary import Vocabulary
from sim.engines.sglang.cpu import media
from sim.engines.sglang.cpu.addresses import address_of, within
from sim.engines.sglang.cpu.draft_kernels import parents_in
from sim.engines.sglang.cpu.owners import Client
from sim.engines.sglang.cpu.pools import DevicePool, Pools
from sim.engines.sglang.cpu.streams import current_stream
from sim.errors import EngineCrash
from sim.trace.events import DEVICE, UNKNOWN_TOKEN, Admit, Input, Read, Row, Tree, Write
from sim.trace.request import Request


class Span(NamedTuple):
    """This is one request's part in a pass. Its tokens are nodes, of which 0 is the first."""

    client: Client
    first: int
    """Its node 0 is this token of the batch."""
    start: int
    stop: int
    path: list[int] | range
    """These nodes are the request's true tokens, in order."""
    tree: Tree | None = None

    @property
    def rejected_from(self) -> int:
        return self.start + (1 if self.tree else len(self.path))


class Forward:
    def __init__(
        self,
        pools: Pools,
        clients: dict[str, Client],
        vocabulary: Vocabulary,
        log: Log,
        paths: Counter[str],
    ) -> None:
        self._pools, self._clients, self._vocabulary = pools, clients, vocabulary
        self._log, self._paths = log, paths
        self.spans: list[Span] = []
        """These are the rows of the latest pass."""
        self._states: list[int] = []

    def run(self, batch: Any, input_ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Return logits that choose each request's true tokens."""
        self.spans, is_verify = [], batch.forward_mode.is_target_verify()
        ids, places, sampled = input_ids.tolist(), positions.tolist(), []
        for index, (client, first, start, count, parents) in enumerate(self._rows(batch)):
            if count < 1:  # A model would take the logits of the row before it.
                message = f"a token is sampled for {client.request.id} from a row of no tokens"
                raise EngineCrash(message, Sources.of(input_ids) or "")
            due = self._vocabulary.spell(client.request, start, start + count + 1)
            span = Span(client, first, start, start + count, range(count))
            if parents:
                span = _verified(span, parents, ids[first : first + count], due)
                successors = dict(zip(span.path, due[1:], strict=False))
                sampled += [successors.get(node, self._vocabulary.wrong) for node in range(count)]
            else:
                sampled.append(due[-1])
            self._tell_row(span, is_verify)
            if client.request.identity.media and batch.mm_inputs:
                _embed(span, batch.mm_inputs[index], ids, due)
            self._check_inputs(span, ids, due, input_ids, True)
            self._check_inputs(span, places, range(start, span.stop), positions, False)
            self._check_adapter(span, batch.lora_ids[index] if batch.lora_ids else None)
            self.spans.append(span)
        if self._pools.states:
            self._recur(batch, self._pools.states)
        for pool in self._pools.paged[::-1]:
            self._attend(batch, pool)
        logits = np.zeros((len(sampled), self._vocabulary.size), np.float32)
        logits[range(len(sampled)), sampled] = 100.0
        return torch.from_numpy(logits)

    def commit_states(
        self,
        last_correct_step_indices: torch.Tensor,
        mamba_track_indices: torch.Tensor | None,
        mamba_steps_to_track: torch.Tensor | None,
        **options: Any,
    ) -> None:
        """Store the states of the drafts that SGLang names, as its backend does after a verify."""
        stores = [(self._states, last_correct_step_indices)]
        if mamba_track_indices is not None and mamba_steps_to_track is not None:
            stores.append((mamba_track_indices.tolist(), mamba_steps_to_track))
        for slots, nodes in stores:
            for span, slot, node in zip(self.spans, slots, nodes.tolist(), strict=True):
                if node >= 0:
                    depth = len(span.tree.path(node - 1)) if span.tree else node
                    self._store(span, span.start + depth + 1, slot, nodes, node in span.path)

    def _rows(self, batch: Any) -> Iterator[tuple[Client, int, int, int, list[int] | None]]:
        mode, first = batch.forward_mode, 0
        for index, length in enumerate(batch.seq_lens.tolist()):
            client = self._clients[batch.rids[index]]
            if mode.is_target_verify():
                count = batch.spec_info.draft_token_num
                masks = batch.spec_info.custom_mask[index * count**2 : (index + 1) * count**2]
                yield client, first, length, count, parents_in(masks.view(count, count).tolist())
            else:
                count = int(batch.extend_seq_lens[index]) if mode.is_extend() else 1
                yield client, first, length - count, count, None
            first += count

    def _tell_row(self, span: Span, is_verify: bool) -> None:
        client, log = span.client, self._log
        if not client.is_admitted:
            client.is_admitted = True
            loaded = min(span.start, client.req.host_hit_length)
            log.events.append(Admit(log.step, DEVICE, client.request, span.start - loaded, loaded))
        drafts = (span.stop - span.start - 1, len(span.path) - 1) if is_verify else (0, 0)
        samples = span.stop >= len(client.req.origin_input_ids) + len(client.req.output_ids)
        row = Row(log.step, DEVICE, client.request, span.start, span.stop, *drafts, samples)
        log.events.append(row)
        if span.tree:
            self._paths["draft-tree"] += 1

    def _check_inputs(
        self,
        span: Span,
        given: list[int],
        due: list[int] | range,
        tensor: torch.Tensor,
        of_ids: bool,
    ) -> None:
        request, log = span.client.request, self._log
        for depth, node in enumerate(span.path):
            if (found := given[span.first + node]) != due[depth]:
                place = span.start + depth
                token = request.tokens.runs(place, place + 1)[0][0]
                about = (place, UNKNOWN_TOKEN) if of_ids else (found, token)
                head = log.step, DEVICE, request, place
                log.events.append(Input(*head, *about, request.identity, source=Sources.of(tensor)))
                return

    def _check_adapter(self, span: Span, lora_id: str | None) -> None:
        request, start, log = span.client.request, span.start, self._log
        if lora_id != span.client.lora_id:
            token, given = request.tokens.runs(start, start + 1)[0][0], request.identity
            about = start, start, token, given._replace(adapter=lora_id)
            log.events.append(Input(log.step, DEVICE, request, *about))

    def _attend(self, batch: Any, pool: DevicePool) -> None:
        """All rows write, and then all rows read."""
        pools, log = self._pools, self._log
        new, source = pool.translated(batch.out_cache_loc.numpy()), Sources.of(batch.out_cache_loc)
        for span in self.spans:
            slots = new[span.first : span.first + span.stop - span.start]
            base, pages, unit = address_of(pool, span.start, slots, source)
            place = base, pages, pool.codecs, unit, span.tree
            log.events.append(Write(*self._about(pool, span), *place, source=source))
        pools.cache.get_key_buffer(pool.layer)  # It waits for the layer's loads from the host.
        source = Sources.of(pools.requests.req_to_token)
        for span, row in zip(self.spans, batch.req_pool_indices.tolist(), strict=True):
            first = pool.group.first_needed(span.start)
            slots = pool.translated(pools.table[row, first : span.stop])
            base, pages, unit = span.client.reads[pool].address_of(pool, first, slots, source)
            given = base, pages, pool.codecs, span.stop, 1, unit, span.tree
            log.events.append(Read(*self._about(pool, span), *given, source=source))

    def _recur(self, batch: Any, pool: DevicePool) -> None:
        """Load and advance each state, and store the checkpoints that SGLang asks for."""
        requests, mode = self._pools.requests, batch.forward_mode
        if counter := getattr(self._pools.cache, "layer_transfer_counter", None):
            counter.wait_until(pool.layer)
        indices = requests.get_mamba_indices(batch.req_pool_indices)
        self._states, source = indices.tolist(), Sources.of(indices)
        for span, slot in zip(self.spans, self._states, strict=True):
            # A prefill kernel is told whether there is a state, but GDN's loads one regardless.
            about = *self._about(pool, span), max(0, span.start - 1), within(pool, (slot,), source)
            self._log.events.append(Read(*about, (), span.start, source=source))
        if mode.is_target_verify():
            return
        for index, span in enumerate(self.spans):
            self._store(span, span.stop, self._states[index], indices)
            if batch.mamba_track_mask is not None and batch.mamba_track_mask[index]:
                stop = span.stop
                if mode.is_extend():
                    count = int(batch.mamba_track_seqlens[index]) - span.start
                    chunk = self._pools.chunk
                    stop = span.start + round_down(count, chunk) if count % chunk else stop
                    self._paths["prefill-checkpoint"] += 1
                slots = batch.mamba_track_indices
                self._store(span, stop, int(slots[index]), slots)

    def _store(
        self, span: Span, stop: int, slot: int, tensor: torch.Tensor, is_true: bool = True
    ) -> None:
        pool = self._pools.states
        assert pool
        head, source = self._about(pool, span)[:5], Sources.of(tensor)
        place = stop - 1, within(pool, (slot,), source), ()
        row = min(span.start, stop - 1), stop, stop - (not is_true)
        self._log.events.append(Write(*head, *row, *place, source=source))

    def _about(
        self, pool: DevicePool, span: Span
    ) -> tuple[int, str, str, Request, int, int, int, int]:
        place = self._log.step, pool.name, current_stream().name
        return *place, span.client.request, 0, span.start, span.stop, span.rejected_from


def _embed(span: Span, mm_inputs: Any, ids: list[int], due: list[int]) -> None:
    """Where the pass has an item's features, they stand for the true tokens, whatever the ids."""
    for places in media.embedded(span.client.request, mm_inputs):
        for place in range(max(places.start, span.start), min(places.stop, span.stop)):
            ids[span.first + place - span.start] = due[place - span.start]


def _verified(span: Span, parents: list[int], given: list[int], due: list[int]) -> Span:
    """Follow the drafts from the root, as far as they are the request's true tokens."""
    path = [0]
    for node, parent in enumerate(parents):
        if parent == path[-1] and given[node] == due[len(path)]:
            path.append(node)
    if parents == list(range(-1, len(parents) - 1)):
        return span._replace(path=path)
    tree = Tree(tuple(one - 1 for one in parents[1:]), tuple(one - 1 for one in path[1:]))
    return span._replace(path=path, tree=tree)
