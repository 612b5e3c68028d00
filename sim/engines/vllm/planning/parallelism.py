"""vLLM asks these things of a model before it spreads it over GPUs."""

from collections.abc import Iterator

from sim.engines.vllm.planning.flags import Flags
from sim.engines.vllm.planning.model import Model

_DCP = "--decode-context-parallel-size"


def parallel_refusals(model: Model, flags: Flags) -> Iterator[str]:
    if flags.get("--enable-expert-parallel") and not model.weights.experts:
        yield f"--enable-expert-parallel needs experts, and {model.architecture} has none"
    ranks, shards = flags.get("--tensor-parallel-size", 1), flags.get(_DCP, 1)
    if shards == 1 or flags.given.get("--prefill-context-parallel-size", 1) != 1:
        return
    counts = {layer.kv_heads for layer in model.attention}
    if ranks % shards:
        yield f"{_DCP} {shards} does not divide --tensor-parallel-size {ranks}"
    elif not model.attention[0].mla and all(
        shards > ranks // kv_heads or model.heads // kv_heads % shards for kv_heads in counts
    ):
        yield (
            f"{_DCP} {shards} needs that many GPUs for each of the model's {min(counts)} KV heads, "
            f"among which its query heads divide evenly; --tensor-parallel-size is {ranks}"
        )
