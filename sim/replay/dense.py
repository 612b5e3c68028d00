"""The queries of many attention reads and their true outputs are made at once, with no pages.

The truth is float64, over keys and values that are rounded to the format that was asked for but
never clipped. An output may be off by 2e-4 of its row's RMS, which one wrong slot in a long context
exceeds. Half of the query heads look everywhere, and half at one sampled position. Of a long
prefill, runs of 64 queries are tried, enough to see every position that it needs.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import torch

from kvsan_reference.attention import masked_attention, visible
from sim.replay.shapes import QUERIES_PER_KV
from sim.replay.truth import Truth
from sim.trace.events import Read

ELEMENTS_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 26}
"""So many scores, keys and values are worked on together. Each costs some 40 bytes."""


def dense_reads(truth: Truth, reads: Sequence[Read]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the queries and the true outputs of reads that have the same codec."""
    queries, due = {}, {}
    for numbers in _batches(truth, reads):
        padded = _attend(truth, [reads[number] for number in numbers])
        for number, query, output in zip(numbers, *padded, strict=True):
            count = reads[number].stop - reads[number].start
            queries[number], due[number] = query[:count], output[:count]
    order = range(len(reads))
    return torch.cat([queries[n] for n in order]), torch.cat([due[n] for n in order])


def _batches(truth: Truth, reads: Sequence[Read]) -> Iterator[list[int]]:
    """Yield the numbers of reads of like sizes together, so that little is padded."""
    bits = [(read.stop - read.start - 1).bit_length() for read in reads]
    keys = [len(truth.group.needed(read.start, read.stop)) for read in reads]
    order = sorted(range(len(reads)), key=lambda number: (bits[number], -keys[number]))
    for query_bits, members in groupby(order, key=bits.__getitem__):
        per_key = (truth.shape.kv_heads * QUERIES_PER_KV << query_bits) + truth.shape.slot_elements
        alike = list(members)
        while alike:
            count = max(1, ELEMENTS_AT_ONCE[truth.place] // (keys[alike[0]] * per_key))
            yield alike[:count]
            del alike[:count]


def _attend(truth: Truth, reads: list[Read]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each read's queries and outputs, padded to the most that one has."""
    group, place = truth.group, truth.place
    bounds = [(group.first_needed(read.start), read.start, read.stop) for read in reads]
    first, start, stop = torch.tensor(bounds, device=place).T
    row = torch.arange(max(read.stop - read.start for read in reads), device=place)
    column = torch.arange(max(high - low for low, _, high in bounds), device=place)
    # Padding repeats a read's last query, and follows its last key, where no query looks.
    positions = torch.minimum(start[:, None] + row, stop[:, None] - 1)
    ids = torch.zeros(len(reads), len(column), dtype=torch.int64, device=place)
    ids[column < (stop - first)[:, None]] = truth.ids(
        (one.request, group.first_needed(one.start), one.stop, one.rejected_from) for one in reads
    )
    content = truth.keys_and_values(ids.flatten())
    unrounded = torch.unflatten(content[0], 0, ids.shape)
    query = truth.queries(ids, unrounded, positions - first[:, None], first)
    rounded = truth.rounded(content, reads[0].codecs)
    key, value = (torch.unflatten(half, 0, ids.shape) for half in rounded)
    each = torch.vmap(partial(visible, window=group.window, chunk=group.chunk))
    mask = each(positions, first[:, None] + column)
    # One vast context is taken a few queries at a time.
    step = max(1, ELEMENTS_AT_ONCE[place] // (ids.numel() * query.shape[2]))
    parts = zip(torch.split(query, step, 1), torch.split(mask, step, 1), strict=True)
    due = torch.cat([torch.vmap(masked_attention)(q, key, value, m) for q, m in parts], dim=1)
    return query, due
