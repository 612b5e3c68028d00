"""These tests cover what is said of the files that are written, and of the run that they show."""

from dataclasses import replace

import pytest

from sim.search import runner
from tests.report.page.pages import document_of, write
from tests.support import command


@pytest.mark.parametrize(
    "arguments", ["run ring-overwrite", "audit tests/data/version-1/ring-overwrite.json"]
)
def test_only_the_terminals_report_names_the_files(arguments, tmp_path):
    page, trace = str(tmp_path / "p.html"), str(tmp_path / "t.json")
    ran = command(f"{arguments} --html {page} --perfetto {trace}")
    last = [line.split() for line in ran.out.splitlines()[-2:]]
    assert (last, ran.err) == ([["wrote", page], ["wrote", trace]], "")
    ran = command(f"{arguments} --perfetto {trace} --format markdown")
    assert trace not in ran.out + ran.err


@pytest.mark.parametrize(
    ("folder", "label"),
    [("/src/vllm-pr/vllm", "vLLM in vllm-pr"), ("/lib/site-packages/vllm", "vLLM 0.33.0")],
)
def test_only_an_installed_vllm_goes_by_its_version(folder, label, tmp_path, monkeypatch):
    observed = runner.observed_run

    def as_vllm(*given):
        return replace(observed(*given), engine="vllm 0.33.0", vllm_path=folder)

    monkeypatch.setattr(runner, "observed_run", as_vllm)
    side = document_of(write(tmp_path, "run ring-overwrite")[0])["sides"][0]
    assert (side["label"], side["settings"]) == (label, [folder])
