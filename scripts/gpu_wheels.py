"""Say what the stages of `scripts/gpu` require, and download it for a machine with no network."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELS = Path(os.environ.get("KVSAN_WHEELS") or ROOT / "gpu-wheels")

EXTRAS = {"tests": ("kernels", "test"), "model": ("kernels", "test", "model")}
"""These stages need more than the extra `kernels`."""
UNUSED = ("kvsan", "markdown-it-py", "playwright")
"""The extras name these, and no stage needs them."""
TOO_LARGE = ("numpy", "torch", "transformers", "triton")
"""The machine has to bring these itself."""


def name_of(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def requirements(stage: str) -> list[str]:
    """Return what a stage needs, in the words of pyproject.toml."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    listed = list(project["dependencies"])
    for extra in EXTRAS.get(stage, ("kernels",)):
        listed += project["optional-dependencies"][extra]
    return [each for each in listed if name_of(each) not in UNUSED]


def fetch(python_version: str, processor: str) -> int:
    """Nobody knows what the machine lacks, so take every small package and all that it needs."""
    wanted = {each for stage in EXTRAS for each in requirements(stage)}
    # pip matches a platform exactly, so every glibc up to that of torch's own wheels is named.
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:"]
        command += ["--dest", folder, "--python-version", python_version, "--implementation", "cp"]
        command += [f"--platform={platform}_{processor}" for platform in platforms]
        command += sorted(each for each in wanted if name_of(each) not in TOO_LARGE)
        if subprocess.run(command).returncode:
            print(f"scripts/gpu: pip failed, and {WHEELS} is as it was", file=sys.stderr)
            return 2
        shutil.copytree(folder, WHEELS, dirs_exist_ok=True)
    sizes = [wheel.stat().st_size for wheel in WHEELS.glob("*.whl")]
    print(
        f"{WHEELS} holds {len(sizes)} wheels, {sum(sizes) / 2**20:.0f} MiB. Git ignores them, so "
        f"copy the folder along. The machine needs its own {', '.join(TOO_LARGE)}."
    )
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/gpu --fetch")
    parser.add_argument("python_version", nargs="?", default="3.12")
    parser.add_argument("processor", nargs="?", default="x86_64", choices=("x86_64", "aarch64"))
    sys.exit(fetch(**vars(parser.parse_args())))
