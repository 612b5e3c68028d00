"""Calibration."""

import torch


def absmax(tensor: torch.Tensor) -> float:
    """The largest magnitude, in fp32. NaN if any element is; 0 for an empty tensor."""
    return float(tensor.float().abs().max()) if tensor.numel() else 0.0
