"""The policy that a scenario selects for each hook. docs/designs.md explains the keys."""

from dataclasses import dataclass, fields

from sim.config.rules import array, key, text


@dataclass(frozen=True, kw_only=True)
class Design:
    """The faults that a file lists are stored under their keys, so both spellings are equal."""

    preset: str | None = key(text, None)
    zeroing: str = key(text, "mixed-precision")
    ring_sizing: str = key(text, "widen-capped")
    block_sizing: str = key(text, "negotiate")
    dtype_resolution: str = key(text, "option")
    scale_calibration: str = key(text, "per-layer")
    preempted_keys: str = key(text, "keep")
    load_zeroing: str = key(text, "skip")
    load_order: str = key(text, "copies-wait")
    warm_up_scrub: str = key(text, "clear")
    release_in_flight: str = key(text, "wait-with-transfers")
    release_in_transfer: str = key(text, "hold-both")
    completions: str = key(text, "all")
    load_status: str = key(text, "recompute-failed")
    load_keys: str = key(text, "when-landed")
    window_count: str = key(text, "settled")
    cache_key: str = key(text, "tagged")
    media_key: str = key(text, "whole")
    eagle_drop: str = key(text, "match-one-more")
    hit_voters: str = key(text, "every-group")
    common_prefix: str = key(text, "none-while-held-back")
    worker_table: str = key(text, "mirror")
    connector_table: str = key(text, "mirror")
    dummy_slot: str = key(text, "skip-marker")
    lookahead: str = key(text, "not-for-loads")
    table_width: str = key(text, "sum")
    capacity: str = key(text, "unchecked")
    preemption: str = key(text, "only-for-gain")
    page_sizing: str = key(text, "pad")
    offset_bits: str = key(text, "int64")
    zero_length: str = key(text, "page")
    remote_pages: str = key(text, "remote-count")
    state_start: str = key(text, "by-history")
    state_chunks: str = key(text, "aligned")
    read_scales: str = key(text, "of-the-cache")
    faults: tuple[str, ...] = key(array(text), ())
    """These are the faults on hooks that have no field above."""

    def __repr__(self) -> str:
        """Stored sweep journals know a scenario by its repr, so no faults leave no trace in it."""
        names = [field.name for field in fields(self) if field.name != "faults" or self.faults]
        return f"Design({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
