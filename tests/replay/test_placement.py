"""The GPU's code path in the interpreter, with torch's rule that an operation has one device."""

import pytest
import torch
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

import sim
from sim.replay import launcher
from tests.support import full, mamba, ring, scenario, sliding

CUDA = torch.device("cuda", 0)


def storage(tensor):
    while _functorch.is_batchedtensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def on_gpu(tensor):
    return getattr(storage(tensor), "on_gpu", False)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def is_cuda(argument):
    return isinstance(argument, str | torch.device) and str(argument).startswith("cuda")


class PretendGpu(TorchFunctionMode):
    """All memory is the host's, and a mark on the storage says which stands for the GPU's."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        given, name = (arguments, options or {}), function.__name__
        inputs = tensors(given)
        there = any(map(on_gpu, inputs))
        if function == torch.Tensor.device.__get__ and there:
            return CUDA
        if name == "cpu":
            return arguments[0].clone()
        assert not (there and name in ("numpy", "__array__")), "numpy cannot see a GPU's memory"
        operands = inputs[:1] if name == "__getitem__" else inputs
        assert not there or all(on_gpu(one) or not one.dim() for one in operands), (
            f"{name} mixes devices"
        )
        moves = any(map(is_cuda, tree_leaves(given)))
        arguments, options = tree_map(lambda leaf: "cpu" if is_cuda(leaf) else leaf, given)
        result = function(*arguments, **options)
        if moves and not there:
            result = result.clone()
        for tensor in tensors(result) if moves or there else ():
            storage(tensor).on_gpu = True
        return result


@pytest.fixture(autouse=True)
def pretend(monkeypatch, device):
    if device == "cuda":
        pytest.skip("a real GPU enforces this in every test")
    from triton.runtime.interpreter import GridExecutor

    execute = GridExecutor.__call__

    def launch(self, *arguments, **constants):
        with torch._C.DisableTorchFunction():
            assert all(map(on_gpu, tensors(arguments))), "a kernel is given the host's memory"
            execute(self, *arguments, **constants)

    monkeypatch.setattr(GridExecutor, "__call__", launch)
    monkeypatch.setattr("sim.replay.device.choose_device", lambda asked: "cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (1 << 30, 1 << 30))
    monkeypatch.setattr("sim.replay.trial.SEEDS", range(4, 9))
    with PretendGpu():
        yield


@pytest.mark.parametrize("batched", [True, False])
def test_every_kind_of_group_keeps_to_one_device(batched, monkeypatch):
    monkeypatch.setattr("sim.replay.recorder.STREAMED_POOL_BYTES", {"cuda": batched << 30})
    groups = [full(4, "nvfp4") | {"mla": True}, sliding(4, 3), ring(4, 2), mamba()]
    result = sim.run(scenario(groups, [(5, 2)], speculative={"k": 1}), cross_check=True)
    assert (result.cross_check.verdict, result.cross_check.whole_run) == ("clean", True)


def test_so_do_the_slices_of_a_finding_and_calibration():
    result = sim.run("kv-scales-ignored", cross_check=True)
    assert result.cross_check.verdict == "confirmed"


def test_content_that_stays_on_the_host_is_caught(monkeypatch):
    real = launcher.dense_reads
    monkeypatch.setattr(launcher, "dense_reads", lambda *given: [x.cpu() for x in real(*given)])
    with pytest.raises(AssertionError, match="mixes devices"):
        sim.run(scenario([full()], [(5, 1)]), cross_check=True)
