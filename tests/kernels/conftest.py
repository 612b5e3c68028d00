import numpy as np
import pytest


@pytest.fixture(scope="session")
def place(device):
    """The torch device on which pools live."""
    return "cuda" if device == "cuda" else "cpu"


def span(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


@pytest.fixture(autouse=True)
def fence(device, monkeypatch):
    """In the interpreter, fail any load or store outside the tensors passed to the launch."""
    if device != "interpreter":
        return
    from triton.runtime import interpreter

    spans = []

    def noting(call):
        def launch(self, *arguments, **constants):
            given = [*arguments, *constants.values()]
            flat = [a for each in given for a in (each if type(each) is tuple else [each])]
            spans[:] = [span(tensor) for tensor in flat if hasattr(tensor, "data_ptr")]
            return call(self, *arguments, **constants)

        return launch

    def guarded(access, mask_index):
        def checked(self, pointers, *rest):
            addresses, mask = np.broadcast_arrays(pointers.data, rest[mask_index].data)
            used = addresses[mask.astype(bool)]
            assert any(((low <= used) & (used < high)).all() for low, high in spans)
            return access(self, pointers, *rest)

        return checked

    executor, builder = interpreter.GridExecutor, interpreter.InterpreterBuilder
    monkeypatch.setattr(executor, "__call__", noting(executor.__call__))
    monkeypatch.setattr(builder, "create_masked_load", guarded(builder.create_masked_load, 0))
    monkeypatch.setattr(builder, "create_masked_store", guarded(builder.create_masked_store, 1))
