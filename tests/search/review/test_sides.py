"""The words of a command name releases, folders and revisions as a maintainer means them."""

import json
import shlex
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO

import pytest

from sim.cli import main
from sim.engines.real.checkouts import Source
from sim.engines.vllm.project import PROJECT
from sim.errors import InputError
from sim.search.review.sides import merge_base, named
from tests.engines.real.repos import commit, git, repository


@pytest.fixture
def root(tmp_path):
    with chdir(repository(tmp_path / "repo") / "vllm/v1"):
        yield tmp_path / "repo"


def test_a_number_is_a_release_and_a_tag_is_the_checkouts(root):
    head = Source(root / "vllm", git(root, "rev-parse", "HEAD"))
    git(root, "tag", "v0.36.0")
    git(root, "branch", "0.35.0")
    git(root, "branch", "core")  # A folder here has that name too.
    wanted = {"0.35.0": "0.35.0", "v0.34": "0.34.0", "v0.36.0": head, "core": head, "@{0}": head}
    wanted |= {"../..": Source(root / "vllm"), "../..@main": head}
    assert {word: named(PROJECT, word) for word in wanted} == wanted


def test_the_merge_base_is_the_latest_that_any_main_branch_shares(root):
    stale = git(root, "rev-parse", "HEAD")
    assert merge_base(root / "vllm").commit == stale
    git(root, "remote", "add", "origin", "nowhere")
    git(root, "update-ref", "refs/remotes/origin/main", stale)
    fork = commit(root, {"vllm/a.py": ""})
    assert merge_base(root / "vllm").commit == stale, "main's own commits are part of the change"
    commit(root, {"vllm/later.py": ""})
    git(root, "checkout", "-qb", "feature", fork)
    commit(root, {"vllm/b.py": ""})
    assert merge_base(root / "vllm").commit == fork


def test_without_a_main_branch_no_base_is_guessed(root):
    git(root, "branch", "-m", "trunk")
    with pytest.raises(InputError, match="no merge base"):
        merge_base(root / "vllm")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("review nonsense HEAD", "'nonsense' is no release"),
        ("review core/.. HEAD", "holds no vllm/__init__.py"),
        ("review HEAD HEAD HEAD", "at most two sides"),
        ("review HEAD HEAD --gpu h100", "need a model"),
        ("review HEAD HEAD -- --block-size 16", "the model comes first"),
        ("review HEAD HEAD --set requests=[]", "makes its own requests"),
        ("review HEAD HEAD --junit no/such/file.xml", "there is no folder"),
        ("review HEAD HEAD --format junit", "not both"),
        ("review 0.25.0 HEAD", "is not supported"),
        ("bisect stale-page-reuse 0.26.0 HEAD", "two releases, or two git revisions"),
    ],
)
def test_bad_input_is_refused_at_once(arguments, cause, root):
    name, *rest = shlex.split(arguments)
    with (
        redirect_stdout(out := StringIO()),
        redirect_stderr(StringIO()),
        pytest.raises(SystemExit) as stop,
    ):
        main([name, "--json", *rest])
    assert (stop.value.code, cause in json.loads(out.getvalue())["error"]) == (2, True)
