"""A checkout is copied as it stands or as a commit has it, and is never written to."""

from pathlib import Path

import pytest

from sim.engines.real import checkouts
from sim.engines.real.checkouts import Source, copied, edited, source_named
from sim.engines.vllm.project import PROJECT, releases
from sim.errors import InputError
from tests.engines.real.repos import FILES, commit, git, repository, snapshot, write
from tests.support import command

POOL = "vllm/v1/core/pool.py"


def contents(source):
    with copied(PROJECT, source) as checkout:
        root = Path(checkout.copy)
        found = {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}
    assert not root.exists()
    return found


def test_a_folder_and_a_commit_are_copied_without_touching_the_checkout(tmp_path):
    kernels = {"csrc/cache_kernels.cu": "a", "csrc/moe.cu": "", "vllm/_C.so": "binary"}
    root = repository(tmp_path / "a checkout@home", FILES | kernels)
    write(root, {POOL: "size = 2\n", "vllm/new.py": "", "vllm/__pycache__/pool.pyc": ""})
    before = snapshot(root)
    committed = contents(source_named(PROJECT, f"{root}@main"))
    wanted = {"vllm/__init__.py": "", POOL: "size = 1\n", "csrc/cache_kernels.cu": "a"}
    assert committed == wanted | {"vllm/_C.so": ""}
    standing = contents(source_named(PROJECT, str(root)))
    assert standing == wanted | {POOL: "size = 2\n", "vllm/new.py": "", "vllm/_C.so": "binary"}
    assert snapshot(root) == before


def test_the_package_may_be_named_itself_lie_deeper_or_be_the_repository(tmp_path):
    nested = repository(tmp_path / "nested", {f"deep/{name}": text for name, text in FILES.items()})
    whole = repository(tmp_path / "vllm", {"__init__.py": "", "v1/core/pool.py": "size = 1\n"})
    for word in (f"{nested}/deep@HEAD", f"{nested}/deep/vllm@HEAD", f"{whole}@HEAD", str(whole)):
        assert contents(source_named(PROJECT, word)) == {"vllm/__init__.py": "", POOL: "size = 1\n"}


def test_links_in_a_commit_are_followed(tmp_path):
    root = repository(tmp_path / "repo")
    (tmp_path / "outside.py").write_text("outside")
    (root / "vllm/inner.py").symlink_to("v1/core/pool.py")
    (root / "vllm/outer.py").symlink_to(tmp_path / "outside.py")
    (root / "vllm/broken.py").symlink_to("nowhere")
    found = contents(Source(root / "vllm", commit(root, {})))
    assert (found["vllm/inner.py"], found["vllm/outer.py"]) == ("size = 1\n", "outside")
    assert "vllm/broken.py" not in found


def test_an_edited_copy_leaves_its_original(tmp_path):
    package = write(tmp_path, FILES) / "vllm"
    with edited(package, {"v1/core/pool.py": b"size = 3", "__init__.py": None}) as checkout:
        assert Path(checkout.copy, POOL).read_text() == "size = 3"
        assert not Path(checkout.copy, "vllm/__init__.py").exists()
    assert (tmp_path / POOL).read_text() == "size = 1\n"


def test_a_checkout_borrows_the_packages_of_the_release_at_its_tag(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(checkouts, "find_spec", lambda name: None)
    source = Source(repository(tmp_path / "repo") / "vllm")
    assert checkouts.release_for(PROJECT, source) == releases.tested[-1]
    git(tmp_path / "repo", "tag", "v0.29.0rc1")
    assert checkouts.release_for(PROJECT, source) == "0.29.0"


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("{}/none", "no such folder holds"),
        ("{}@none", "no revision 'none'"),
        ("{}@--all", "no revision"),
    ],
)
def test_a_checkout_that_is_not_there_is_bad_input(word, cause, tmp_path):
    ran = command(f"run stale-page-reuse --checkout {word.format(repository(tmp_path))}")
    assert (ran.status, cause in ran.err) == (2, True)


def test_a_commit_without_the_package_is_named(tmp_path):
    root = repository(tmp_path, {"README.md": ""})
    commit(root, FILES)
    with pytest.raises(InputError, match="has no package vllm in this commit"):
        contents(source_named(PROJECT, f"{root}@HEAD~"))
