"""Small git repositories that have the shape of vLLM's."""

import subprocess

FILES = {"vllm/__init__.py": "", "vllm/v1/core/pool.py": "size = 1\n", "README.md": ""}


def git(root, *words):
    command = ["git", "-C", root, "-c", "user.name=kvsan", "-c", "user.email=kvsan@example.invalid"]
    return subprocess.run(
        [*command, *words], check=True, capture_output=True, text=True
    ).stdout.strip()


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def commit(root, files, subject="Change"):
    write(root, files)
    git(root, "add", "--all")
    git(root, "commit", "--allow-empty", "-qm", subject)
    return git(root, "rev-parse", "HEAD")


def repository(root, files=FILES):
    root.mkdir(exist_ok=True)
    git(root, "init", "-q", "--initial-branch=main")
    commit(root, files, "Begin")
    return root


def snapshot(root):
    """It has every file, those of .git too, with the time of its last change."""
    return {path: path.stat().st_mtime_ns for path in root.rglob("*") if path.is_file()}
