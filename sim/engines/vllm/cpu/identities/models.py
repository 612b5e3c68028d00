"""Give the stand-in model a layer for adapters, an encoder, or embeddings as its input."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from vllm import ModelRegistry
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.model_executor.models.config import MODELS_CONFIG_MAP
from vllm.model_executor.models.interfaces import SupportsLoRA, SupportsMultiModal
from vllm.model_executor.models.utils import _merge_multimodal_embeddings
from vllm.multimodal import MULTIMODAL_REGISTRY

from sim.engines.device.batch import Span
from sim.engines.device.gpu import Gpu
from sim.engines.device.graphs import launch
from sim.engines.device.patching import returning
from sim.engines.device.sources import Sources
from sim.engines.vllm.cpu import model
from sim.engines.vllm.cpu.identities import embeddings, lora
from sim.engines.vllm.cpu.identities.embeddings import ITEM, ITEMS, OFFSET, TOKEN, VERSIONS, WEIGHTS
from sim.engines.vllm.cpu.identities.numbering import BYTES, gathered
from sim.engines.vllm.features import Features
from sim.trace.events import UNKNOWN_TOKEN, Input
from sim.trace.request import Identity

Numbers = NDArray[np.int32]


class _Embedding(model.KvsanForCausalLM):
    """It takes its tokens from embeddings, where the runner passes those."""

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        self.config, self._on = vllm_config.model_config.hf_config, Gpu.current

    def embed_input_ids(self, input_ids: torch.Tensor) -> torch.Tensor:
        return embeddings.embedded(input_ids)

    def forward(
        self,
        input_ids: Any,
        positions: Any,
        intermediate_tensors: Any = None,
        inputs_embeds: Any = None,
    ) -> Any:
        if inputs_embeds is not None:
            input_ids = torch.zeros(len(inputs_embeds), dtype=torch.int32)
            launch(_read_ids, inputs_embeds, input_ids)
        hidden = super().forward(input_ids, positions)
        self._check(len(positions), inputs_embeds)
        return hidden

    def _check(self, tokens: int, inputs_embeds: Any) -> None:
        """Tell of the first token of each row that is computed for another identity."""

    def _rows(self) -> list[Span]:
        return self._on.kernels.batch.rows if self._on.kernels else []

    def _tell(
        self, row: Span, place: int, given: Identity, source: str | None, has_its_token: bool = True
    ) -> None:
        log, request, start = self._on.log, row.request, row.start + place
        token = request.tokens.runs(start, start + 1)[0][0] if has_its_token else UNKNOWN_TOKEN
        about = request, start, start, token, given
        log.events.append(Input(log.step, self._on.pool, *about, source=source))


class _WithLora(_Embedding, SupportsLoRA):  # type: ignore[misc]
    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        layer = ReplicatedLinear(lora.RANK, lora.RANK, bias=False, prefix=lora.MODULE)
        self.add_module(lora.MODULE, layer)

    def _check(self, tokens: int, inputs_embeds: Any) -> None:
        super()._check(tokens, inputs_embeds)
        layer = self.get_submodule(lora.MODULE)
        output, _ = layer(torch.ones(tokens, lora.RANK, dtype=torch.bfloat16))
        launch(self._check_adapters, output, layer)

    def _check_adapters(self, output: torch.Tensor, layer: Any) -> None:
        numbers = gathered(output)[:, 0]
        for row in self._rows():
            due, given = row.request.identity, _kept(numbers, row)
            for place in np.flatnonzero(given != lora.ADAPTERS.number(due.adapter))[:1].tolist():
                found = due._replace(adapter=lora.ADAPTERS.name(int(given[place])))
                mapping = layer.punica_wrapper.token_mapping_meta.active_lora_ids
                self._tell(row, place, found, Sources.of(mapping))


class _WithEncoder(_Embedding, SupportsMultiModal):  # type: ignore[misc]
    weights_version = 0

    def get_language_model(self) -> torch.nn.Module:
        return self

    def embed_multimodal(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        return [embeddings.encoded(one, self.weights_version) for one in pixels]

    def embed_input_ids(
        self, input_ids: torch.Tensor, multimodal_embeddings: Any = None, is_multimodal: Any = None
    ) -> torch.Tensor:
        """A placeholder keeps its id, so that it is judged like any other token."""
        text = super().embed_input_ids(input_ids)
        if multimodal_embeddings:
            merged = _merge_multimodal_embeddings(
                text.clone(), multimodal_embeddings, is_multimodal
            )
            text[:, BYTES:] = merged[:, BYTES:]
        return text

    def _check(self, tokens: int, inputs_embeds: Any) -> None:
        super()._check(tokens, inputs_embeds)
        launch(self._check_media, inputs_embeds)

    def _check_media(self, inputs_embeds: torch.Tensor) -> None:
        numbers = gathered(inputs_embeds)
        for row in self._rows():
            identity, given = row.request.identity, _kept(numbers, row)
            due = _due_media(row, given)
            for place in np.flatnonzero((given != due).any(axis=1))[:1].tolist():
                found, item = given[place].tolist(), ITEMS.name(int(given[place, ITEM]))
                media = () if item is None else ((row.start + place, 1, item),)
                weights = VERSIONS.name(found[WEIGHTS])
                other = identity._replace(
                    media=media, weights=identity.weights if weights is None else weights
                )
                is_named = (found[ITEM], found[WEIGHTS]) != (due[place, ITEM], due[place, WEIGHTS])
                self._tell(row, place, other, Sources.of(inputs_embeds), is_named)


class _EagleHead(model.EagleHead):
    """It takes only text. Its loader leaves the placeholder's id in its `config`."""

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        self.config = SimpleNamespace()


def _read_ids(inputs_embeds: torch.Tensor, input_ids: torch.Tensor) -> None:
    input_ids.numpy()[:] = gathered(inputs_embeds)[:, TOKEN]


def _kept(numbers: Numbers, row: Span) -> Numbers:
    """It does not matter what a rejected draft is computed with."""
    return numbers[row.first : row.first + row.rejected_from - row.start]


def _due_media(row: Span, given: Numbers) -> Numbers:
    due, positions = np.zeros_like(given), np.arange(row.start, row.start + len(given))
    due[:, TOKEN], identity = given[:, TOKEN], row.request.identity
    for start, count, item in identity.media:
        inside = (start <= positions) & (positions < start + count)
        due[inside, ITEM], due[inside, OFFSET] = ITEMS.number(item), positions[inside] - start
        due[inside, WEIGHTS] = VERSIONS.number(identity.weights)
    return due


def architecture(plain: str, features: Features) -> str:
    """Return the name of a model that is like the plain one, and has these features."""
    embeddings.ProcessingInfo.longest_media = features.longest_media
    return _registered(plain, features.lora, features.longest_media > 0)


@cache
def _registered(plain: str, has_lora: bool, has_encoder: bool) -> str:
    wanted: dict[type, bool] = {_WithLora: has_lora, _WithEncoder: has_encoder}
    parts = [part for part, is_wanted in wanted.items() if is_wanted] or [_Embedding]
    name = plain + "".join(part.__name__ for part in parts)
    cls = type(name, (*parts, getattr(model, plain)), {})
    if has_lora:
        lora.install()
    if has_encoder:
        MULTIMODAL_REGISTRY.register_processor(
            embeddings.Processor, info=embeddings.ProcessingInfo, dummy_inputs=returning(None)
        )(cls)
    ModelRegistry.register_model(name, cls)
    ModelRegistry.register_model(f"Eagle{name}", _EagleHead)
    if plain in MODELS_CONFIG_MAP:
        MODELS_CONFIG_MAP[name] = MODELS_CONFIG_MAP[plain]
    return name
