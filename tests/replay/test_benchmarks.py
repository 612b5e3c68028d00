"""The benchmarks of the search exit with an error when what they measure does not happen."""

import pytest
from click.testing import CliRunner

from benchmarks import catalogue, fuzz


@pytest.mark.parametrize(("found", "status"), [((0.1, 5), 0), (None, 1)])
def test_a_catalogued_fault_must_be_found(found, status, monkeypatch):
    monkeypatch.setattr(catalogue, "time_to_find", lambda *_: found)
    ran = CliRunner().invoke(catalogue.main, ["stale-page-reuse"], catch_exceptions=False)
    assert ran.exit_code == status


@pytest.mark.parametrize(
    ("sound", "found", "status"), [(True, (0.1, 5, 1), 0), (False, (0.1, 5, 1), 1), (True, None, 1)]
)
def test_the_fuzzer_must_pass_the_sound_design_and_find_each_fault(
    sound, found, status, monkeypatch
):
    monkeypatch.setattr(fuzz, "speed", lambda _: sound)
    monkeypatch.setattr(fuzz, "first_find", lambda *_: found)
    assert CliRunner().invoke(fuzz.main, [], catch_exceptions=False).exit_code == status
