"""Draw a case's connector, and how its transfers fare."""

from sim.search.choices import Choices
from sim.search.space import Document, Space
from sim.trace.events import HOST


def draw_transfer(choose: Choices, space: Space) -> Document | None:
    whole = space.pinned.get("transfer")
    source = space.pinned.get("transfer.source", isinstance(whole, dict) and whole.get("source"))
    if not source and (
        "transfer" in space.pinned
        or space.pinned.get("config.prefix_caching") is False
        or not choose.odds(1, 3)
    ):
        return None
    transfer: Document = {"source": source or HOST, "latency": [1, choose.pick((1, 2, 3, 6))]}
    if transfer["source"] == HOST and choose.odds(1, 3):
        transfer["num_blocks"] = choose.between(4, 12)
    return transfer
