import os
from importlib.util import find_spec

import pytest

MISSING = [package for package in ("torch", "transformers") if find_spec(package) is None]


@pytest.fixture(scope="session")
def where(device):
    """Where models run: Triton on a GPU, and otherwise the reference."""
    if MISSING and not os.environ.get("KVSAN_REQUIRE_MODEL"):
        pytest.skip(f"needs {' and '.join(MISSING)}: pip install '.[model]'")
    return "cuda" if device == "cuda" else "cpu"


@pytest.fixture(autouse=True)
def _one_thread_for_tiny_tensors(request):
    if "where" not in request.fixturenames or "pretrained" in request.fixturenames:
        yield
        return
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def folder(where, tmp_path_factory):
    from tests.search.model.tiny import save_tiny

    return save_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def model(folder, where):
    from sim.search.model.checkpoint import load_model

    return load_model(str(folder), where, 488)
