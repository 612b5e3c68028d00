"""Bisection names the very version at which a finding begins or ends."""

import pytest

import sim
from sim.engines.real.checkouts import Source, git_says
from sim.errors import InputError
from sim.findings import Finding
from sim.search.bisection import Bisector, Tried
from tests.engines.real.repos import commit, git, repository

OUTCOMES = {"good": "clean", "bad": "wrong-read", "broken": "unchecked", "other": "crash"}


class ByItsText(Bisector):
    """A commit's file says how a run on it ends, and a table says so for a release."""

    def __init__(self, releases=()):
        super().__init__(sim.load("stale-page-reuse"), "vllm")
        self._releases = releases

    def _run(self, code, name):
        if isinstance(code, str):
            text = "bad" if code in self._releases else "good"
        elif code.commit:
            text = git_says(code.package, "show", f"{code.commit}:./state")
        else:
            text = (code.package / "state").read_text()
        finding = Finding(kind=OUTCOMES[text], message="") if text in ("bad", "other") else None
        return Tried(name.partition(" ")[2] or name, OUTCOMES[text], "", finding)


def history(root, states):
    repository(root, {"vllm/__init__.py": "", "vllm/state": "good"})
    return [add(root, state, str(number)) for number, state in enumerate(states)]


def add(root, state, subject):
    files = {"vllm/state": state, f"vllm/{subject}.py": ""}
    return Source(root / "vllm", commit(root, files, subject))


@pytest.mark.parametrize("first", [1, 6, 15])
def test_the_first_bad_commit_is_found_in_few_runs_and_so_is_the_first_fixed(first, tmp_path):
    for name, early, late in (("fault", "good", "bad"), ("fix", "bad", "good")):
        commits = history(tmp_path / name, [early] * first + [late] * (16 - first))
        ends = commits[0], commits[-1]
        found = ByItsText().bisect(*(ends if name == "fault" else ends[::-1]))
        assert (found.first.name, found.is_fix, found.between) == (str(first), name == "fix", [])
        assert len(found.tried) <= 6


def test_commits_that_cannot_tell_are_passed_over_or_named(tmp_path):
    commits = history(tmp_path / "a", ["good", "good", "broken", "other", "good", "bad"])
    assert ByItsText().bisect(commits[0], commits[-1]).to_json()["first"] == "5"
    commits = history(tmp_path / "b", ["good", "broken", "other", "bad", "bad"])
    found = ByItsText().bisect(commits[0], commits[-1]).to_json()
    assert (found["status"], found["first"], found["between"]) == ("unchecked", "3", ["1", "2"])


def test_a_merge_is_followed_into_its_branch_and_the_working_tree_comes_last(tmp_path):
    (good,) = history(tmp_path, ["good"])
    git(tmp_path, "checkout", "-qb", "feature")
    for subject, state in (("a", "good"), ("b", "bad"), ("c", "bad")):
        add(tmp_path, state, subject)
    git(tmp_path, "checkout", "-q", "main")
    commit(tmp_path, {"vllm/other.py": ""}, "aside")
    git(tmp_path, "merge", "-qm", "merge", "feature")
    assert ByItsText().bisect(good, Source(tmp_path / "vllm")).first.name == "b"
    fixed = add(tmp_path, "good", "fixed")
    (tmp_path / "vllm/state").write_text("bad")
    assert ByItsText().bisect(fixed, Source(tmp_path / "vllm")).first.name == "working tree"


def test_releases_are_bisected_in_either_direction():
    faulty = ["0.29.0", "0.30.0", "0.31.0"]
    assert ByItsText(faulty).bisect("0.26.0", "0.31.0").first.name == "0.29.0"
    assert ByItsText(faulty).bisect("0.36.0", "0.29.0").first.name == "0.32.0"


@pytest.mark.parametrize(
    ("faulty", "cause"), [([], "BAD must show a finding"), (["0.26.0", "0.30.0"], "GOOD must not")]
)
def test_ends_that_are_not_as_stated_are_bad_input(faulty, cause):
    with pytest.raises(InputError, match=cause):
        ByItsText(faulty).bisect("0.26.0", "0.30.0")
