"""Review changes to a git checkout of vLLM 0.36.0, as a maintainer would.

    python benchmarks/review.py reverts [NAME ...]     # each must give one new fault
    python benchmarks/review.py harmless [NAME ...]    # none may give any

The changes are those of vllm_changes.toml, and `none` is the tree against itself. The checkout is
made from the release, less its version and its binaries. `kvsan review` is told nothing but its
time and its seed. This exits 1 if a review ends otherwise than it should.
"""

import json
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from vllm_copy import texts_after

from sim.engines.real.checkouts import Source, copied, git
from sim.engines.real.child import package_folder
from sim.engines.vllm.project import PROJECT, releases

RELEASE = "0.36.0"
_TABLE = tomllib.loads(Path(__file__).with_name("vllm_changes.toml").read_text())
CHANGES = {
    "reverts": _TABLE["revert"],
    "harmless": [{"name": "none", "part": "", "edits": []}, *_TABLE["harmless"]],
}


@contextmanager
def checkout() -> Iterator[Path]:
    with releases.using(RELEASE):
        package = package_folder(PROJECT)
    assert package
    with copied(PROJECT, Source(package)) as copy:
        root = Path(copy.copy)
        for file in [one for one in (root / "vllm").rglob("*") if one.is_file()]:
            if file == root / "vllm/_version.py" or file.suffix == ".so":
                file.unlink()
        git(root, "init", "--quiet", "--initial-branch=main")
        git(root, "add", "--all")
        git(
            root,
            "-c",
            "user.name=kvsan",
            "-c",
            "user.email=kvsan@localhost",
            "commit",
            "-qm",
            RELEASE,
        )
        yield root


def review(root: Path, edits: list[dict[str, Any]], options: list[str]) -> tuple[Any, float]:
    for file, text in texts_after(root / "vllm", edits).items():
        (root / "vllm" / file).write_bytes(text)
    started = time.monotonic()
    command = [sys.executable, "-m", "sim", "review", "--json", *options]
    done = subprocess.run(command, cwd=root, stdout=subprocess.PIPE)
    git(root, "checkout", "--quiet", ".")
    return json.loads(done.stdout), time.monotonic() - started


@click.command(help=__doc__)
@click.argument("kind", type=click.Choice(list(CHANGES)))
@click.argument("names", nargs=-1)
@click.option("--seconds", default=240.0)
@click.option("--seed", "seeds", default=[0], multiple=True, help="May be repeated.")
@click.option("--jobs", default=2)
@click.option("--first", is_flag=True, help="End each review at its first new fault.")
@click.option("--out", type=click.Path(path_type=Path), help="Keep scenarios and reports here.")
def main(
    kind: str,
    names: tuple[str, ...],
    seeds: tuple[int, ...],
    first: bool,
    out: Path | None,
    **limits: float,
) -> None:
    wrong = []
    print("| Change | Part | Seed | Status | New | First after | Seconds | Cases | Already there |")
    print("|---" * 9 + "|")
    with checkout() as root, TemporaryDirectory() as scratch:
        (folder := (out or Path(scratch)).absolute()).mkdir(parents=True, exist_ok=True)
        options = [f"--{name}={value}" for name, value in limits.items()]
        options += [f"--out={folder}", *["--max-failures=1"] * first]
        for seed in seeds:
            for change in (one for one in CHANGES[kind] if one["name"] in names or not names):
                found, seconds = review(root, change["edits"], [*options, f"--seed={seed}"])
                (folder / f"{change['name']}-{seed}.json").write_text(json.dumps(found, indent=2))
                new = found["new"]
                cells = [change["name"], change["part"], seed, found["status"]]
                cells += [", ".join(one["kind"] for one in new)]
                cells += [f"{new[0]['first_seconds']:.0f}" if new else "", f"{seconds:.0f}"]
                cells += [found["cases"], len(found["existing"])]
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
                is_right = len(new) == 1 if kind == "reverts" else found["status"] == "clean"
                wrong += [change["name"]] * (not is_right)
    if wrong:
        raise click.ClickException(f"wrong verdicts: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
