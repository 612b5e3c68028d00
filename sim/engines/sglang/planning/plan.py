"""SGLang's start-up answers as vLLM's does, and adds what only SGLang has."""

from dataclasses import dataclass

from sim.engines.planning.plan import Plan


@dataclass(frozen=True, kw_only=True)
class SglangPlan(Plan):
    """Its blocks are the pages of the full-attention pool, each with its share of a window pool."""

    window_tokens: int = 0
    states: int = 0
    """The Mamba pool has room for so many."""
    has_host_cache: bool = False
    unfollowed: tuple[str, ...] = ()
    """The deployment has these flags and parts, and the stand-in model cannot be given them."""
