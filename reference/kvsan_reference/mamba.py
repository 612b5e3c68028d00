"""A selective state-space recurrence in float64. A state is [channel, mode]."""

import torch

from kvsan_reference.codecs import decode, encode


def scan(
    state: torch.Tensor,
    x: torch.Tensor,
    step: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The output for each token, and the state after each."""
    state, x, step, a, b, c = (tensor.double() for tensor in (state, x, step, a, b, c))
    states = []
    for token in range(len(x)):
        state = (step[token] * a).exp()[:, None] * state
        state += torch.outer(step[token] * x[token], b[token])
        states.append(state)
    after = torch.stack(states)
    return torch.einsum("tcm,tm->tc", after, c), after


def update_state(
    pool: torch.Tensor,
    previous: list[int],
    accepted: int,
    targets: list[int],
    inputs: tuple[torch.Tensor, ...],
    dtype: str,
) -> torch.Tensor:
    """One row, from the last accepted state. The states after its last tokens go to `targets`."""
    channels, modes = inputs[0].shape[1], inputs[-1].shape[1]
    state = decode(pool[previous[accepted]], dtype) if previous else torch.zeros(channels * modes)
    outputs, states = scan(state.view(channels, modes), *inputs)
    for block, after in zip(targets, states[len(states) - len(targets) :], strict=True):
        pool[block] = encode(after.flatten(), dtype)
    return outputs
