"""A request, as the workload knows it."""

from dataclasses import dataclass

from sim.core.tokens import Tokens


@dataclass(frozen=True, slots=True, eq=False)
class Request:
    id: str
    index: int
    """Its place in the workload, which breaks ties of priority."""
    arrival_us: int
    tokens: Tokens
    prompt_length: int
    max_tokens: int
    priority: int = 0
    stop_after: int | None = None
    """This output token is a stop token."""
    abort_after: int | None = None
    """The client gives up this many steps after the request joins."""

    @property
    def full_length(self) -> int:
        """Prompt and output, if no model length cuts it short."""
        return self.prompt_length + min(self.max_tokens, self.stop_after or self.max_tokens)
