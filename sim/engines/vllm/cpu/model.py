"""The stand-in model calls its layers, and predicts each request's true next token."""

from collections.abc import Iterable
from importlib import import_module
from math import gcd
from typing import Any, ClassVar

import torch
from vllm import ModelRegistry
from vllm.model_executor.models.config import MODELS_CONFIG_MAP, MambaModelConfig
from vllm.model_executor.models.interfaces import IsAttentionFree, IsHybrid

from sim.caches.groups import Mamba, Ring
from sim.engines.device.graphs import launch
from sim.engines.vllm.cpu.forward import Forward
from sim.engines.vllm.cpu.layers import attention, flashinfer, mamba, ring, sharded
from sim.engines.vllm.cpu.layers.base import StandInLayer
from sim.engines.vllm.cpu.stages import Stage, empty_intermediate_tensors
from sim.engines.vllm.plan import HEAD_SIZE, MLA_SIZES, EnginePlan, LayerPlan

HIDDEN_SIZE = 32


class KvsanForCausalLM(torch.nn.Module):
    plan: ClassVar[EnginePlan]
    """The engine that is starting builds its model by this."""
    supports_eagle3, has_own_lm_head, has_own_embed_tokens = True, False, False
    """DFlash takes the target's hidden states through EAGLE-3's interface."""
    supports_pp = True
    make_empty_intermediate_tensors = staticmethod(empty_intermediate_tensors)

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__()
        self._forward, self._stage = Forward.current, Stage()
        self._vocabulary_size = vllm_config.model_config.get_vocab_size()
        self.embed_tokens = torch.nn.Embedding(1, HIDDEN_SIZE)
        self.layers: Any = torch.nn.ModuleList(
            self._layer(vllm_config, plan, f"model.layers.{index}.attn")
            for index, plan in self._layer_plans()
        )
        for layer in list[Any](self.layers):
            if isinstance(layer.plan.group, Ring):
                layer.add_pooled_keys()
            if layer.plan.group.shared_layers:
                name = f"{layer.layer_name}.sharing"
                self.layers.append(attention.Sharing(vllm_config, layer, name))

    @property
    def model(self) -> "KvsanForCausalLM":
        """EAGLE's loader looks here for embeddings to share."""
        return self

    def embed_input_ids(self, input_ids: torch.Tensor) -> torch.Tensor:
        return input_ids

    def forward(
        self,
        input_ids: Any,
        positions: Any,
        intermediate_tensors: Any = None,
        inputs_embeds: Any = None,
    ) -> Any:
        hidden = torch.zeros(len(positions), HIDDEN_SIZE, dtype=torch.bfloat16)
        input_ids = self._stage.input_ids(input_ids, intermediate_tensors)
        launch(self._forward.begin, input_ids, positions, hidden)
        for layer in self.layers:
            layer.run(hidden)
        return self._stage.output(input_ids, hidden)

    def compute_logits(self, hidden_states: torch.Tensor) -> torch.Tensor:
        logits = torch.zeros(len(hidden_states), self._vocabulary_size)
        launch(_choose, hidden_states, logits)
        return logits

    def get_eagle3_default_aux_hidden_state_layers(self) -> tuple[int, ...]:
        return (1,)

    def set_aux_hidden_state_layers(self, layers: tuple[int, ...]) -> None:
        self.register_forward_hook(lambda model, inputs, hidden: (hidden, [hidden] * len(layers)))

    def load_weights(self, weights: Iterable[Any]) -> set[str]:
        return set()

    def _layer_plans(self) -> Iterable[tuple[int, LayerPlan]]:
        return enumerate(self.plan.layers, self._stage.number * len(self.plan.layers))

    def _layer(self, vllm_config: Any, plan: LayerPlan, name: str) -> Any:
        if isinstance(plan.group, Mamba):
            return mamba.Recurrent(vllm_config, plan, name, self.plan)
        if isinstance(plan.group, Ring):
            return ring.layer_class()(vllm_config, plan, name, self.plan)
        if plan.group.mla:  # Other models start sooner without its backend.
            return import_module("sim.engines.vllm.cpu.layers.mla").Latent(vllm_config, plan, name)
        if self.plan.config.decode_context_parallel_size > 1:
            return sharded.Sharded(vllm_config, plan, name)
        cls = attention.ChunkedLocal if plan.group.chunk else attention.FullOrSliding
        return cls(vllm_config, plan, name)


def _choose(hidden: torch.Tensor, logits: torch.Tensor) -> None:
    tokens = hidden.view(torch.int32).numpy()[:, 0]
    logits.numpy()[range(len(tokens)), tokens % logits.shape[1]] = 100


class _WithMamba(KvsanForCausalLM):
    @classmethod
    def _first_state(cls) -> LayerPlan:
        return next(layer for layer in cls.plan.layers if isinstance(layer.group, Mamba))

    @classmethod
    def get_mamba_state_shape_from_config(cls, vllm_config: Any) -> mamba.Shapes:
        return mamba.state_shapes(cls._first_state(), cls.plan.config.max_drafts)

    @classmethod
    def get_mamba_state_dtype_from_config(cls, vllm_config: Any) -> tuple[torch.dtype, ...]:
        return mamba.state_dtypes(cls._first_state())

    @classmethod
    def get_mamba_state_copy_func(cls) -> tuple[Any, ...]:
        return mamba.COPY_FUNCTIONS


class KvsanHybridForCausalLM(_WithMamba, IsHybrid):  # type: ignore[misc]
    """It has attention and Mamba layers."""


class KvsanMambaForCausalLM(_WithMamba, IsAttentionFree):  # type: ignore[misc]
    """It has only Mamba layers."""

    @classmethod
    def get_mamba_state_copy_funcs(cls, mamba_types: Iterable[Any]) -> dict[Any, Any]:
        return dict.fromkeys(mamba_types, mamba.COPY_FUNCTIONS)


class EagleHead(KvsanForCausalLM):
    """It is one more layer of full attention."""

    def forward(
        self, input_ids: Any, positions: Any, hidden_states: Any = None, inputs_embeds: Any = None
    ) -> Any:
        hidden = torch.zeros(len(positions), HIDDEN_SIZE, dtype=torch.bfloat16)
        launch(self._forward.begin_drafting, input_ids, positions)
        self.layers[0].run(hidden)
        return hidden, hidden

    def _layer_plans(self) -> Iterable[tuple[int, LayerPlan]]:
        assert self.plan.drafter
        return [(len(self.plan.layers), self.plan.drafter)]


def architecture(plan: EnginePlan) -> str:
    """Return the name of the model that has these layers, and let it be built with them."""
    KvsanForCausalLM.plan = plan
    torch.set_default_dtype(torch.float32)  # A model that failed to load may have left its own.
    flashinfer.offer(plan.backend == "FLASHINFER")
    states = [isinstance(layer.group, Mamba) for layer in plan.layers]
    hybrid = KvsanMambaForCausalLM if all(states) else KvsanHybridForCausalLM
    return (hybrid if any(states) else KvsanForCausalLM).__name__


def config_keys(plan: EnginePlan, heads: int) -> dict[str, Any]:
    """Return the keys of config.json that depend on the kind of attention."""
    count = gcd(heads, HIDDEN_SIZE)  # transformers wants a divisor. Wider heads keep the page.
    keys: dict[str, Any] = dict.fromkeys(("num_attention_heads", "num_key_value_heads"), count)
    keys["head_dim"] = HEAD_SIZE * heads // count
    if (ranks := plan.config.decode_context_parallel_size) > 1:  # They share one head of keys.
        keys = {"num_attention_heads": ranks, "num_key_value_heads": 1}
        keys["head_dim"] = HEAD_SIZE * heads
    has_latents = [layer.group.mla for layer in plan.layers]
    if any(has_latents):
        widest = max((layer for layer in plan.layers if layer.group.mla), key=lambda one: one.heads)
        keys |= MLA_SIZES | {"kv_lora_rank": widest.latent_rank}
    # vLLM would give a hybrid blocks of 128 tokens, for the sake of other cards' MLA kernels.
    if all(has_latents):
        keys |= {"model_type": "deepseek_v2", "n_routed_experts": 0}
    return keys


def install() -> None:
    attention.install()
    MODELS_CONFIG_MAP[KvsanMambaForCausalLM.__name__] = MambaModelConfig
    for model in (KvsanForCausalLM, KvsanHybridForCausalLM, KvsanMambaForCausalLM):
        ModelRegistry.register_model(model.__name__, model)
        ModelRegistry.register_model(f"Eagle{model.__name__}", EagleHead)


def layers_of(vllm_config: Any) -> dict[str, StandInLayer]:
    """Return the layers whose caches are watched."""
    layers = vllm_config.compilation_config.static_forward_context.items()
    return {name: one for name, one in layers if isinstance(one, StandInLayer) and one.has_cache}
