"""The journal shows whether some slots hold bytes that can decode to NaN or Inf."""

from collections.abc import Iterable
from functools import cache

import torch

from kvsan_reference import codecs
from sim.caches.formats import FORMATS
from sim.replay.journal import Arrival, Entry, Journal
from sim.replay.script import Blank
from sim.trace.events import Read
from sim.trace.slots import SlotRun


def can_be_nan(journal: Journal, read: Read, runs: Iterable[SlotRun]) -> bool:
    """Say whether these slots can be NaN or Inf to the kernel of this read."""
    groups, pages = journal.pools[read.pool].groups, journal.pages[read.pool]
    read_as = groups[read.group].dtype

    def is_suspect(entry: Entry) -> bool:
        if isinstance(entry, Blank):
            return entry.junk and all(FORMATS[read_as].nonfinite)
        # An arrival depends on what its sender held, and the sender may have more groups.
        if isinstance(entry, Arrival) or entry.group >= len(groups):
            return True
        return _decodes_to_nan(groups[entry.group].dtype, read_as)

    for run in runs:
        if any(map(is_suspect, page := pages.get(run.block, ()))):
            extent = journal.bytes_of(read.pool, read.group, run)
            if any(map(is_suspect, journal.origins(read.pool, page, extent))):
                return True
    return False


@cache
def _decodes_to_nan(written: str, read: str) -> bool:
    """Try it on the real bytes of plain values, of tiny ones, and of some that fill the format."""
    if written == read:
        return False
    values = torch.randn(144, 1024, generator=torch.Generator().manual_seed(0))
    rows = [values, values * 1e-6]
    if FORMATS[written].quantised:
        rows.append(values.clamp(-2, 2) / 2 * codecs.largest(written))
    raw = codecs.encode(torch.cat(rows), written).reshape(-1, 36)  # Any format's units divide 36.
    return not codecs.decode(raw, read).isfinite().all()
