"""Load a Llama-style model and its tokenizer, or say why not. No code of the model's is run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

import torch
import transformers

from sim.errors import InputError, excerpt
from sim.search.model.caches import Shape
from sim.search.model.pool import Attend

ATTENTION = "kvsan_paged"
"""transformers knows `_attention` by this name."""

MODEL_TYPES = ("llama", "granite", "mistral", "olmo2", "qwen2", "qwen3", "smollm3")
"""Each has plain causal softmax attention in every layer: no bias, cap or sink on its scores."""

MAX_LAYERS = 256


@dataclass(frozen=True)
class Model:
    name: str
    network: Any
    """Its layers compute in fp32, and attend through the function that `logits` is given."""
    tokenizer: Any
    shape: Shape
    device: str
    """It is cpu, cuda or interpreter."""

    @property
    def stop_tokens(self) -> set[int]:
        listed = self.network.generation_config.eos_token_id
        tokens = [*(listed if isinstance(listed, list) else [listed]), self.tokenizer.eos_token_id]
        return {token for token in tokens if token is not None}

    def logits(
        self, tokens: list[int], positions: list[int], wanted: list[int], attend: Attend
    ) -> torch.Tensor:
        """Return the logits at the `wanted` indices of `tokens`, which holds row after row."""
        device = self.network.device
        with torch.inference_mode():
            logits: torch.Tensor = self.network(
                input_ids=torch.tensor([tokens], device=device),
                position_ids=torch.tensor([positions], device=device),
                logits_to_keep=torch.tensor(wanted, dtype=torch.int64, device=device),
                use_cache=False,
                attend=attend,
            ).logits
        return logits[0].cpu()


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    *,
    scaling: float,
    attend: Attend,
    **unused: object,
) -> tuple[torch.Tensor, None]:
    """transformers gives [1, head, token, element], and wants [1, token, head, element]."""
    query = query * (scaling * query.shape[-1] ** 0.5)  # The pool divides by that root.
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    return attend(module.layer_idx, query, key, value)[None], None


transformers.AttentionInterface.register(ATTENTION, _attention)


def load_model(name: str, device: str, positions: int) -> Model:
    """`name` is a Hugging Face id or a folder. The model must serve this many `positions`."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = _load_config(name, positions)
    with blamed_on(name, "cannot build the model"), torch.device("meta"):
        parameters = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation=ATTENTION, trust_remote_code=False
        ).num_parameters()
    _require_room(name, parameters, device)
    with blamed_on(name, "cannot load the tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    network = _load_network(name, config).to("cuda" if device == "cuda" else "cpu")
    head_size = network.model.layers[0].self_attn.head_dim
    heads = config.num_attention_heads, config.num_key_value_heads
    shape = Shape(config.num_hidden_layers, *heads, head_size)
    return Model(name, network, tokenizer, shape, device)


@contextmanager
def blamed_on(name: str, what: str) -> Iterator[None]:
    """Hugging Face's libraries report a bad file with exceptions of every type."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = shorten(str(error), 300, placeholder=" ...") or type(error).__name__
        raise InputError(f"{name}: {what}: {cause}") from None


def _load_config(name: str, positions: int) -> Any:
    if os.path.lexists(name) or not name or name.startswith((".", "/", "~")):
        if not os.path.isdir(name):
            raise InputError(f"{name}: no such folder; give a model's folder or Hugging Face id")
        if not os.path.isfile(os.path.join(name, "config.json")):
            raise InputError(f"{name}: the folder has no config.json")
    with blamed_on(name, "cannot read config.json"):
        keys, _ = transformers.PreTrainedConfig.get_config_dict(name)
        cause = _foreign(keys)
        if not cause:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            cause = _unfit(config, positions)
    if cause:
        raise InputError(f"{name}: config.json: {cause}")
    return config


def _foreign(keys: dict[str, Any]) -> str | None:
    if keys.get("model_type") not in MODEL_TYPES:
        found = excerpt(keys.get("model_type"))
        return f"model_type is {found}, and the Llama-style ones are {', '.join(MODEL_TYPES)}"
    if keys.get("auto_map"):
        return "auto_map asks for the model's own code, which kvsan never runs"
    if keys.get("quantization_config"):
        return "quantization_config: the weights must be unquantised"
    return None


def _unfit(config: Any, positions: int) -> str | None:
    if not 2 <= config.num_hidden_layers <= MAX_LAYERS:
        return f"num_hidden_layers is {config.num_hidden_layers}, and must be 2 to {MAX_LAYERS}"
    if config.num_attention_heads % config.num_key_value_heads:
        return "num_attention_heads is no multiple of num_key_value_heads"
    for key in ("max_position_embeddings", "sliding_window"):
        limit = getattr(config, key, None)
        if limit is not None and limit < positions:
            return f"{key} is {limit}, and a request has up to {positions} tokens"
    return None


def _require_room(name: str, parameters: int, device: str) -> None:
    """Check before any download that the weights fit. They always pass through host memory."""
    room = []
    if hasattr(os, "sysconf"):
        room.append(("this machine has", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")))
    if device == "cuda":
        room.append(("the GPU has free", torch.cuda.mem_get_info()[0]))
    for where, available in room:
        if 4 * parameters > available:
            raise InputError(
                f"{name}: {parameters:,} parameters take {4 * parameters / 2**30:,.1f} GiB in "
                f"fp32, and {where} {available / 2**30:,.1f} GiB"
            )


def _load_network(name: str, config: Any) -> Any:
    with blamed_on(name, "cannot load the weights"):
        network, loading = transformers.AutoModelForCausalLM.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            attn_implementation=ATTENTION,
            trust_remote_code=False,
            use_safetensors=True,
            ignore_mismatched_sizes=True,  # They are named below.
            output_loading_info=True,
        )
    # transformers would go on with random numbers in their place.
    if missing := loading["missing_keys"]:
        raise InputError(f"{name}: the weights lack {min(missing)}")
    if mismatched := loading["mismatched_keys"]:
        raise InputError(f"{name}: {min(mismatched)[0]} has another shape than config.json says")
    if unexpected := loading["unexpected_keys"]:
        raise InputError(f"{name}: the model of config.json has no place for {min(unexpected)}")
    for key, weight in network.named_parameters():
        if not weight.isfinite().all():
            raise InputError(f"{name}: {key} is not finite, so a NaN would say nothing of a cache")
    return network
