"""In a checkout of vLLM with a real fix taken out, the manual's commands name that fault."""

import os
import re
import shutil
from importlib import metadata
from importlib.util import find_spec
from xml.etree import ElementTree

import pytest

from tests.engines.real.repos import snapshot
from tests.manual.checkout import RELEASE, furnish_checkout
from tests.manual.pages import PAGES
from tests.manual.reader import follow, run_in_a_shell, wanted
from tests.manual.rules import smaller
from tests.report.page.pages import document_of
from tests.support import ROOT

pytestmark = pytest.mark.skipif(
    not os.environ.get("KVSAN_REQUIRE_VLLM")
    and not (find_spec("vllm") and metadata.version("vllm") == RELEASE),
    reason=f"vLLM {RELEASE} is not installed; see docs/vllm.md",
)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    furnish_checkout(folder := tmp_path_factory.mktemp("vllm"))
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("page", [one for one in PAGES if any(wanted(one, "checkout"))], ids=repr)
def test_a_page_runs_in_a_checkout_as_shown(page, checkout, tmp_path, monkeypatch):
    monkeypatch.setattr("sim.cli.review.cache_folder", tmp_path.joinpath)
    shutil.copytree(checkout, folder := tmp_path / "checkout", copy_function=os.link)
    follow(page, wanted(page, "checkout"), folder)


def test_the_workflow_reports_the_fault_in_every_form_and_changes_no_code(
    checkout, tmp_path, monkeypatch
):
    workflow = (ROOT / "docs/guides/kv-cache.yml").read_text()
    typed = " ".join(re.search(r"run: >\n((?: {10}.*\n)+)", workflow)[1].split())
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := tmp_path / "summary.md"))
    before = [snapshot(checkout / name) for name in ("vllm", ".git")]
    status, printed = run_in_a_shell(
        smaller(typed.replace("~/.cache/kvsan", str(tmp_path))), checkout
    )
    assert (status, printed) == (1, "")
    assert [snapshot(checkout / name) for name in ("vllm", ".git")] == before

    assert summary.read_text().startswith("### kvsan review: findings: 1 new fault")
    (failure,) = ElementTree.parse(checkout / "review.xml").iter("failure")
    assert failure.get("message").startswith("new: stale-page")
    assert '"has_failed":true' in (tmp_path / "corpus/vllm.jsonl").read_text()
    base, change = document_of(checkout / "review.html")["review"]["faults"][0]["run"]["sides"]
    assert (base["outcome"], change["outcome"]) == ("clean", "stale-page")
    assert change["findings"][0]["excerpt"]["blamed"] == 549

    (replay,) = re.findall(r"^kvsan run .*", summary.read_text(), re.MULTILINE)
    status, printed = run_in_a_shell(replay, tmp_path)
    assert (status, "error[stale-page]" in printed) == (1, True)
    status, printed = run_in_a_shell("python -m pytest -q -p no:cacheprovider found", checkout)
    assert (status, "stale-page" in printed, "1 failed" in printed) == (1, True, True)
