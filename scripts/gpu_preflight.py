"""See which stages of `scripts/gpu` can run here, and say what to do about the others.

It is given the device, a scratch folder and the stages. It leaves a file STAGE.ready in that folder
for each stage that can run, and fails if none can.
"""

import platform
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from gpu_wheels import TOO_LARGE, WHEELS, requirements

_FETCH = "scripts/gpu --fetch {}.{} {}".format(*sys.version_info[:2], platform.machine())
ADVICE = (
    "With a network, run: pip install '.[model,test]'\n"
    f"Without one, run `{_FETCH}` on another machine, and copy its gpu-wheels folder to {WHEELS}. "
    f"That brings all but {', '.join(TOO_LARGE)}; a wheel of those may be added by hand."
)

# It runs in a process of its own, as the stages do, so that it imports the unpacked wheels.
# Triton builds a launcher with the C compiler, which only a real launch puts to the test.
FIRST_LAUNCH = """
import sys
import torch
if sys.argv[1] == "cuda" and not torch.cuda.is_available():
    sys.exit(f"torch {torch.__version__} finds no GPU; --rehearse needs none")
import sim.cli
from sim.replay.device import choose_target, describe
setting = describe(choose_target(sys.argv[1], "kvsan"))
print("{hardware}; Python {python}, torch {torch}, Triton {triton}".format_map(setting))
from kvsan_kernels.calibrate import absmax
if absmax(torch.tensor([1.0, -3.0])) != 3:
    print("The first kernel ran, and its result is wrong. The stages will say more.")
"""


def main(device: str, scratch: Path, stages: list[str]) -> int:
    sys.path += map(str, WHEELS.glob("packaging-*.whl"))  # Python can import from a pure wheel.
    if not find_spec("packaging"):
        print(f"packaging is missing, so no version can be checked.\n{ADVICE}")
        return 2
    from gpu_packages import Packages

    packages = Packages(WHEELS, scratch / "packages")
    unmet = {stage: packages.unmet(requirements(stage)) for stage in stages}
    if packages.unpacked:
        print("From the fetched wheels:", ", ".join(map(" ".join, packages.unpacked.items())))
    ready = [stage for stage in stages if not unmet[stage]]
    if blocked := [stage for stage in stages if unmet[stage]]:
        print(*dict.fromkeys(lack for stage in blocked for lack in unmet[stage]), sep="\n")
        print(f"So these stages cannot run: {', '.join(blocked)}.\n{ADVICE}")
    if not ready or subprocess.run([sys.executable, "-c", FIRST_LAUNCH, device]).returncode:
        print("No stage was run.")
        return 2
    for stage in ready:
        (scratch / f"{stage}.ready").touch()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:]))
