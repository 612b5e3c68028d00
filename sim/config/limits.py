"""The largest values that a scenario may give. Anything beyond is refused at once."""

MAX_BLOCKS = 1 << 23
MAX_TOKENS = 1 << 24
MAX_GROUPS = 128
MAX_DRAFTS = 256
MAX_STEP = 10**12
MAX_REQUESTS = 10**9
MAX_TOKEN_ID = (1 << 63) - 1
MAX_TRACE_ROWS = 10**8
