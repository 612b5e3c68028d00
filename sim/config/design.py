"""A Design names the policy that a scenario selects for each hook of sim/faults/hooks.py."""

from dataclasses import dataclass, fields
from typing import Annotated

from sim.config.rules import one_or_many


@dataclass(frozen=True, kw_only=True)
class Design:
    """Each key names a hook of the built-in engine, and its value is the policy on that hook.

    A hook holds one mechanism, so two faults on one hook are an error, and so is a fault beside its
    hook's key. In `[fix]`, a variant or `--set`, a key replaces the fault on its hook, and `faults`
    replaces all the named faults.
    """

    preset: str | None = None
    """It selects a whole design, over which the other keys stand. See `kvsan explain presets`.

    One that is given by `--set`, `[fix]` or a variant replaces the file's own `[design]`.
    """
    zeroing: str = "mixed-precision"
    ring_sizing: str = "widen-capped"
    block_sizing: str = "negotiate"
    dtype_resolution: str = "option"
    scale_calibration: str = "per-layer"
    preempted_keys: str = "keep"
    load_zeroing: str = "skip"
    load_order: str = "copies-wait"
    warm_up_scrub: str = "clear"
    release_in_flight: str = "wait-with-transfers"
    release_in_transfer: str = "hold-both"
    completions: str = "all"
    load_status: str = "recompute-failed"
    load_keys: str = "when-landed"
    window_count: str = "settled"
    cache_key: str = "tagged"
    media_key: str = "whole"
    eagle_drop: str = "match-one-more"
    hit_voters: str = "every-group"
    common_prefix: str = "none-while-held-back"
    worker_table: str = "mirror"
    connector_table: str = "mirror"
    dummy_slot: str = "skip-marker"
    lookahead: str = "not-for-loads"
    table_width: str = "sum"
    capacity: str = "unchecked"
    preemption: str = "only-for-gain"
    page_sizing: str = "pad"
    offset_bits: str = "int64"
    zero_length: str = "page"
    remote_pages: str = "remote-count"
    state_start: str = "by-history"
    state_chunks: str = "aligned"
    read_scales: str = "of-the-cache"
    faults: Annotated[tuple[str, ...], one_or_many(str)] = ()
    """These named faults are injected: a list, or one name. See `kvsan explain faults`."""

    def __repr__(self) -> str:
        """Stored sweep journals know a scenario by its repr, so an empty `faults` is left out."""
        names = [field.name for field in fields(self) if field.name != "faults" or self.faults]
        return f"Design({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
