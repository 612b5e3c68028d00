"""SGLang repacks some weights as it loads them, with kernels that only a GPU has.

It may also quantise or widen them, so each layer's own code is tried. Where that fails, or calls a
shell, the layer counts as it was made.
"""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from sim.engines.planning.meta.shells import Shell


class _NeedsAGpu(BaseException):
    """It passes any handler of SGLang's."""


def repack_where_possible(model: torch.nn.Module) -> None:
    methods = (getattr(layer, "quant_method", None) for layer in model.modules())
    for method in {id(one): one for one in methods if one is not None}.values():
        repack = method.process_weights_after_loading
        method.process_weights_after_loading = partial(_try, repack)


def _try(repack: Callable[[torch.nn.Module], None], layer: torch.nn.Module) -> None:
    parameters = [(name, one, one.data) for name, one in layer.named_parameters(recurse=False)]
    try:
        with patch.object(Shell, "__call__", _give_up):
            repack(layer)
    except (_NeedsAGpu, Exception):
        layer._parameters.clear()
        for name, parameter, data in parameters:
            parameter.data, layer._parameters[name] = data, parameter


def _give_up(*arguments: Any, **options: Any) -> None:
    raise _NeedsAGpu
