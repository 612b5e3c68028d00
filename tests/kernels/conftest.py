import numpy as np
import pytest


@pytest.fixture(scope="session")
def place(device):
    """The torch device on which pools live."""
    return "cuda" if device == "cuda" else "cpu"


@pytest.fixture(autouse=True)
def fence(device, monkeypatch):
    """In the interpreter, fail any load or store outside the tensors passed to the launch."""
    if device != "interpreter":
        return
    from triton.runtime import interpreter

    spans = []

    def noting(call):
        def launch(self, *arguments, **constants):
            tensors = [tensor for tensor in arguments if hasattr(tensor, "data_ptr")]
            spans[:] = [
                (t.data_ptr(), t.data_ptr() + t.numel() * t.element_size()) for t in tensors
            ]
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
