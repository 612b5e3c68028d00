"""The accesses of one step make one forward pass, in which each layer attends through the pool."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AttentionInterface

from sim.search.model.pool import Attend, PagedPool
from sim.trace.events import Read, Write

ATTENTION = "kvsan_paged"
"""transformers knows `_attention` by this name."""


class ForwardPass:
    """Events come group by group. A model needs them layer by layer, so they wait here."""

    def __init__(self, pool: PagedPool, groups: Sequence[range]) -> None:
        self._pool = pool
        self._groups = groups
        self._reads: list[list[Read]] = [[] for _ in groups]
        self._layers: dict[int, tuple[Attend, int]] = {}
        self._finite: list[torch.Tensor] = []
        self.writes: list[list[Write]] = [[] for _ in groups]
        """There is a list for each group. Every group has the same rows, in the same order."""

    def add(self, access: Write | Read) -> None:
        if isinstance(access, Write):
            self.writes[access.group].append(access)
        else:
            self._reads[access.group].append(access)

    def run(self, network: Any, tokens: list[int], wanted: list[int]) -> torch.Tensor:
        """Return the logits at the `wanted` indices of `tokens`, which holds row after row."""
        for layers, writes, reads in zip(self._groups, self.writes, self._reads, strict=True):
            attend = self._pool.prepare(writes, reads)
            self._layers |= {layer: (attend, place) for place, layer in enumerate(layers)}
        positions = [position for row in self.writes[0] for position in range(row.start, row.stop)]
        with torch.inference_mode():
            logits: torch.Tensor = network(
                input_ids=torch.tensor([tokens], device=network.device),
                position_ids=torch.tensor([positions], device=network.device),
                logits_to_keep=torch.tensor(wanted, dtype=torch.int64, device=network.device),
                use_cache=False,
                forward_pass=self,
            ).logits
        return logits[0].cpu()

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> torch.Tensor:
        attend, place = self._layers[layer]
        output = attend(place, query, key, value)
        sides = torch.cat([query, key, value], dim=1), output
        self._finite.append(torch.stack([side.isfinite().flatten(1).all(dim=1) for side in sides]))
        return output

    def finite(self) -> torch.Tensor:
        """Say if attention's inputs and outputs were finite, as [layer, in or out, token]."""
        return torch.stack(self._finite).cpu()


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    *,
    scaling: float,
    forward_pass: ForwardPass,
    **unused: object,
) -> tuple[torch.Tensor, None]:
    """transformers gives [1, head, token, element], and wants [1, token, head, element]."""
    query = query * (scaling * query.shape[-1] ** 0.5)  # The pool divides by that root.
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    return forward_pass.attend(module.layer_idx, query, key, value)[None], None


AttentionInterface.register(ATTENTION, _attention)
