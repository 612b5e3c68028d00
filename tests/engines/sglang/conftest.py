import os

import pytest

from sim import cache
from sim.engines.sglang.project import releases
from sim.search.check.sglang import stress


@pytest.fixture
def newest(tmp_path_factory, monkeypatch):
    """Judge the newest release, which is fetched if need be, and remember no earlier answer."""
    if not os.environ.get("KVSAN_REQUIRE_SGLANG"):
        pytest.skip("set KVSAN_REQUIRE_SGLANG=1 to fetch SGLang and run it")
    monkeypatch.setattr(cache, "cache_folder", lambda name: tmp_path_factory.getbasetemp() / name)
    for name, few in {"DRAWN": 0, "LONG_OUTPUT": 4, "MOST_SEQUENCES": 8, "MOST_TOKENS": 64}.items():
        monkeypatch.setattr(stress, name, few)
    with releases.using(releases.tested[-1]):
        yield
