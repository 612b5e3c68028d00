"""The queries of many reads and their true outputs are made at once, where the kernels run.

Nothing here knows of blocks, tables or the order of launches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import torch

from kvsan_reference.attention import masked_attention, visible
from sim.caches.codecs import Codec
from sim.replay.content import content_ids, counting
from sim.replay.shapes import SHARERS
from sim.replay.truth import Truth
from sim.trace.events import Read
from sim.trace.request import Request

MOST_QUERIES = 256
ELEMENTS_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 26}
"""So many scores, keys and values are worked on together. Each costs some 40 bytes."""


@dataclass(slots=True)
class _Context:
    """These consecutive queries of one request share one copy of its keys."""

    request: Request
    codec: Codec
    first: int
    start: int
    stop: int
    rejected_from: int
    offset: int
    """This is the place of its first query among those of all contexts."""

    @property
    def size(self) -> tuple[int, int]:
        return self.stop - self.start, self.stop - self.first


def dense_reads(
    truth: Truth, reads: Sequence[Read], runs: Sequence[range], place: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the runs' queries and true outputs. Each run is from the read beside it."""
    contexts, offsets = _contexts(truth, reads, runs)
    counts = [len(run) for run in runs]
    heads, head_dim = truth.heads * SHARERS, truth.head_dim
    key_dim = head_dim * (2 if truth.group.mla else 1)
    queries = torch.empty(sum(counts), heads, key_dim, device=place)
    due = torch.empty(sum(counts), heads, head_dim, dtype=torch.float64, device=place)
    for batch in _batches(contexts, heads, truth.slot_elements, ELEMENTS_AT_ONCE[place]):
        where, query, output = _attend(truth, batch, place)
        queries[where], due[where] = query, output
    order = counting(*torch.tensor([offsets, counts], device=place))
    return queries[order], due[order]


def _contexts(
    truth: Truth, reads: Sequence[Read], runs: Sequence[range]
) -> tuple[list[_Context], list[int]]:
    """Return the contexts, and where the queries of each run lie in them."""
    group = truth.group
    contexts: list[_Context] = []
    offsets, total, last = [0] * len(runs), 0, None
    order = [(read.request.index, run.start) for read, run in zip(reads, runs, strict=True)]
    for number in sorted(range(len(runs)), key=order.__getitem__):
        read, run = reads[number], runs[number]
        codec = truth.codec(read.codecs)
        if (
            last
            and last.request is read.request
            and last.codec is codec
            and last.stop == run.start <= min(last.rejected_from, read.rejected_from)
            and run.stop - last.start <= MOST_QUERIES
        ):
            last.stop, last.rejected_from = run.stop, read.rejected_from
        else:
            first = group.first_needed(run.start)
            span = first, run.start, run.stop, read.rejected_from
            contexts.append(last := _Context(read.request, codec, *span, total))
        offsets[number] = total
        total += len(run)
    return contexts, offsets


def _batches(
    contexts: list[_Context], heads: int, slot: int, room: int
) -> Iterator[list[_Context]]:
    """Yield contexts of like sizes together, so that little is padded."""

    def sort(context: _Context) -> tuple[int, int]:
        return id(context.codec), (context.size[0] - 1).bit_length()

    contexts.sort(key=lambda context: (sort(context), -context.size[1]))
    for (_, bits), members in groupby(contexts, key=sort):
        alike, done = list(members), 0
        while done < len(alike):
            count = max(1, room // (alike[done].size[1] * ((heads << bits) + slot)))
            yield alike[done : done + count]
            done += count


def _attend(
    truth: Truth, batch: list[_Context], place: str
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return where the queries belong, the queries, and their outputs."""
    fields = [(one.first, one.start - one.first, *one.size, one.offset) for one in batch]
    first, skipped, asking, length, offset = torch.tensor(fields, device=place).T
    most_queries, most_keys = map(max, zip(*(one.size for one in batch), strict=True))
    row, column = torch.arange(most_queries, device=place), torch.arange(most_keys, device=place)
    # Padding repeats a context's last query, and follows its last key, where no query looks.
    rows = skipped[:, None] + torch.minimum(row, asking[:, None] - 1)
    ids = torch.zeros(len(batch), most_keys, dtype=torch.int64, device=place)
    spans = ((one.request, one.first, one.stop, one.rejected_from) for one in batch)
    ids[column < length[:, None]] = content_ids(spans, place, truth.ahead)
    content = truth.keys_and_values(ids.flatten())
    query = truth.queries(ids, torch.unflatten(content[0], 0, ids.shape), rows, first)
    rounded = truth.rounded(content, batch[0].codec)
    key, value = (torch.unflatten(half, 0, ids.shape) for half in rounded)
    group = truth.group
    mask = torch.vmap(partial(visible, window=group.window, chunk=group.chunk))(
        first[:, None] + rows, first[:, None] + column
    )
    # One vast context is taken a few queries at a time.
    step = max(1, ELEMENTS_AT_ONCE[place] // (ids.numel() * query.shape[2]))
    parts = zip(torch.split(query, step, 1), torch.split(mask, step, 1), strict=True)
    due = torch.cat([torch.vmap(masked_attention)(q, key, value, m) for q, m in parts], dim=1)
    real = row < asking[:, None]
    return (offset[:, None] + row)[real], query[real], due[real]
