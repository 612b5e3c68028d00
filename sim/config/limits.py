"""These are the largest values that a scenario may give, and the types that many keys share."""

from typing import Annotated

from msgspec import Meta

MAX_BLOCKS = 1 << 23
MAX_TOKENS = 1 << 24
MAX_GROUPS = 128
MAX_DRAFTS = 256
MAX_STEP = 10**12
MAX_REQUESTS = 10**9
MAX_TOKEN_ID = (1 << 63) - 1
MAX_TRACE_ROWS = 10**8

Size = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]
Count = Annotated[int, Meta(ge=0, le=MAX_TOKENS)]
Share = Annotated[float, Meta(ge=0, le=1)]
Drafts = Annotated[int, Meta(ge=0, le=MAX_DRAFTS)]
DraftCounts = Annotated[tuple[Drafts, ...], Meta(min_length=1)]
