"""These take the place of the compiled kernels with which SGLang builds and verifies drafts.

They have SGLang's names and arguments, and follow the addresses that they are handed.
"""

from typing import Any

import torch
from torch import Tensor

from sim.engines.sglang.cpu.stubs import exported


def parents_in(mask: list[list[bool]]) -> list[int]:
    """Return each node's last ancestor in a tree's attention mask, or -1 for the root."""
    return [max((j for j in range(i) if row[j]), default=-1) for i, row in enumerate(mask)]


def reconstruct_indices_from_tree_mask(
    mask: Tensor,
    lengths: Tensor,
    positions: Tensor,
    index: Tensor,
    child: Tensor,
    sibling: Tensor,
    rows: int,
    size: int,
) -> None:
    mask = mask.view(rows, size, size)
    positions.copy_((mask.sum(2) - 1 + lengths[:, None]).flatten())
    index.copy_(torch.arange(rows * size).view(rows, size))
    children, siblings = child.fill_(-1).numpy(), sibling.fill_(-1).numpy()
    for row, own in enumerate(mask.tolist()):
        for node, parent in reversed(list(enumerate(parents_in(own)))[1:]):
            siblings[row, node], children[row, parent] = children[row, parent], node


def build_tree_kernel_efficient_cpu(
    parents: Tensor, chosen: Tensor, lengths: Tensor, mask: Tensor, *rest: Any
) -> None:
    positions, index, child, sibling, topk, _, size, _ = rest
    mask = mask[: len(chosen) * size * size]
    masks = mask.view(-1, size, size).copy_(torch.eye(size, dtype=torch.bool)).numpy()
    for row, drafts in enumerate(chosen.tolist()):
        for node, draft in enumerate(drafts, 1):
            parent = drafts.index(int(parents[row, draft // topk])) + 1 if draft >= topk else 0
            masks[row, node] |= masks[row, parent]
    outputs = positions, index, child, sibling
    reconstruct_indices_from_tree_mask(mask, lengths, *outputs, len(masks), size)


def verify_tree_greedy_cpu(
    predicts: Tensor,
    accept_index: Tensor,
    accept_token_num: Tensor,
    candidates: Tensor,
    **tree: Any,
) -> None:
    index, target = tree["retrive_index"].tolist(), tree["target_predict"].flatten().tolist()
    child, sibling = tree["retrive_next_token"].tolist(), tree["retrive_next_sibling"].tolist()
    path, counts, tokens = accept_index.numpy(), accept_token_num.numpy(), predicts.numpy()
    for row, drafts in enumerate(candidates.tolist()):
        node, depth = 0, 0
        while node >= 0 and depth < path.shape[1]:
            path[row, depth] = at = index[row][node]
            counts[row], tokens[at] = depth, target[at]
            node, depth = child[row][node], depth + 1
            while node >= 0 and drafts[node] != target[at]:
                node = sibling[row][node]


def assign_req_to_token_pool_cpu(
    rows: Tensor, table: Tensor, starts: Tensor, ends: Tensor, slots: Tensor, width: int
) -> None:
    flat = table.view(-1)  # A row that is too short runs on into the next, as on a GPU.
    for row, start, end in zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True):
        flat[row * width + start : row * width + end] = slots[: end - start]
        slots = slots[end - start :]


def assign_extend_cache_locs_cpu(
    rows: Tensor, table: Tensor, starts: Tensor, ends: Tensor, out: Tensor, width: int
) -> None:
    spans = zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True)
    flat = table.view(-1)
    slots = torch.cat([flat[row * width + start : row * width + end] for row, start, end in spans])
    out[: len(slots)] = slots


def assign_draft_cache_locs_contiguous_cpu(
    rows: Tensor, table: Tensor, lengths: Tensor, out: Tensor, width: int, topk: int, steps: int
) -> None:
    assign_extend_cache_locs_cpu(rows, table, lengths, lengths + topk * steps, out, width)


def fill_bonus_tokens_cpu(tokens: Tensor, counts: Tensor, out: Tensor, stride: int) -> None:
    out[:] = tokens.view(-1, stride)[torch.arange(len(counts)), counts.long() - 1]


def fill_accept_out_cache_loc_cpu(accept_index: Tensor, slots: Tensor, out: Tensor) -> None:
    accepted = accept_index[accept_index >= 0]
    out[: len(accepted)] = slots[accepted]


def install() -> None:
    for name, function in globals().items():
        if name.endswith("_cpu") or function is reconstruct_indices_from_tree_mask:
            exported(function)
