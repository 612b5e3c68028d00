"""These are the architectures that kvsan knows. Any other may not be dense, so is unchecked."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from sim.engines.vllm.planning.fields import Json


@dataclass(frozen=True)
class Architecture:
    family: str
    """It names the reader of its layers in `sim.engines.vllm.planning.layers`."""
    defaults: Json = field(default_factory=dict)
    """Transformers assumes these values for the keys that the config leaves out."""
    nested: bool = False
    """The language model's fields sit under `text_config`."""
    wraps: Mapping[str, "Architecture"] = field(default_factory=dict)
    """Where the language model is one of several, `text_config.model_type` picks from these."""
    sinks: bool = False
    reads_head_dim: bool = True
    """If this is false, vLLM divides the hidden size by the heads, whatever the config says."""
    copies_kv_heads: bool = True
    """With more GPUs than KV heads, several hold the same head."""
    gated_mlp: bool = True
    mtp: bool = False
    """vLLM can draft with the checkpoint's own prediction layers."""
    float16: bool = True
    """vLLM lets it run in fp16."""
    fp8_on_blackwell: bool = False
    """On Blackwell, 0.33.0 takes `--kv-cache-dtype auto` for fp8."""
    since: str = "0.26.0"


def _read(path: Path) -> dict[str, Architecture]:
    known: dict[str, Architecture] = {}
    for name, keys in tomllib.loads(path.read_text("utf-8")).items():
        wraps = keys.pop("wraps", {})
        keys["wraps"] = {key: replace(known[inner], nested=True) for key, inner in wraps.items()}
        like = keys.pop("like", None)
        known[name] = replace(known[like], **keys) if like else Architecture(**keys)
    return known


ARCHITECTURES = _read(Path(__file__).with_suffix(".toml"))
