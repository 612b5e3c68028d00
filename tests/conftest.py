import os

import pytest
from hypothesis import HealthCheck, settings

import sim
from sim.faults import plugins
from sim.faults.decisions import DECISIONS
from sim.replay.device import choose_device

_quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=300, **_quiet)
settings.register_profile("thorough", max_examples=20_000, **_quiet)
settings.load_profile(os.environ.get("KVSAN_PROFILE", "quick"))


def _device():
    """Chosen before any test imports Triton, whose mode is set at its import."""
    try:
        return choose_device("auto")
    except sim.InputError:
        if os.environ.get("CI"):
            raise
        return None


DEVICE = _device()
collect_ignore = [] if DEVICE else ["kernels", "replay"]


def pytest_report_header():
    return f"kernels: {DEVICE or 'not tested, because torch or Triton is missing'}"


@pytest.fixture(scope="session")
def device():
    return DEVICE


@pytest.fixture(autouse=True)
def _forget_plugins():
    before = {key: dict(decision.policies) for key, decision in DECISIONS.items()}
    yield
    plugins._loaded.clear()
    for key, policies in before.items():
        DECISIONS[key].policies.clear()
        DECISIONS[key].policies.update(policies)


@pytest.fixture(autouse=True)
def _gpu_only(request):
    if request.node.get_closest_marker("gpu") and request.getfixturevalue("device") != "cuda":
        pytest.skip("needs a GPU, and these tests run in Triton's interpreter")
