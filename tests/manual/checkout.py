"""A git checkout of vLLM, on a branch whose second commit takes a real fix back out."""

import shutil
import tomllib

from sim.engines.real.child import package_folder
from sim.engines.vllm.project import PROJECT
from tests.engines.real.repos import commit, git
from tests.support import ROOT

RELEASE = "0.36.0"
CULPRIT = "Zero pages for Mamba alone"
_CHANGES = tomllib.loads((ROOT / "benchmarks/vllm_changes.toml").read_text())


def furnish_checkout(folder):
    left_out = shutil.ignore_patterns("__pycache__", "*.so", "vllm-rs", "*.h", "*.cuh", "*.hpp")
    shutil.copytree(package_folder(PROJECT), folder / "vllm", ignore=left_out)
    git(folder, "init", "--quiet", "--initial-branch=main")
    _commit(folder, RELEASE, [])
    git(folder, "switch", "--quiet", "--create", "change")
    _commit(folder, "Tidy the block table", _edits("harmless", "block-table-refactoring"))
    _commit(folder, CULPRIT, _edits("revert", "stale-page"))


def _edits(kind, name):
    return next(one["edits"] for one in _CHANGES[kind] if one["name"] == name)


def _commit(folder, subject, edits):
    for edit in edits:
        path = folder / "vllm" / edit["file"]
        path.write_text(path.read_text().replace(edit["old"], edit["new"]))
    commit(folder, {}, subject)
