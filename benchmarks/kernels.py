"""Time the kernels beside torch's SDPA, vLLM's Triton kernels and a plain copy.

    python benchmarks/kernels.py          # on a GPU
    python benchmarks/kernels.py --tiny   # a rehearsal in Triton's interpreter

Exits 1 if a result is wrong or a case fails. A missed target is printed as such.

It has not run on a GPU. The targets, on an H100, are that decode reads K and V at 80% of a plain
copy's bandwidth and is no slower than vLLM's kernel, and that prefill takes at most 1.5 times the
faster SDPA.

There are 32 query heads and 8 KV heads of 128 channels, or for MLA 16 heads on a latent of 576.
Pages hold 16 positions and lie in random order, and SDPA gets dense tensors. Each result is checked
first. A time is the median of 15 replays of a CUDA graph of 4 calls, so it leaves out Python and
planning.
"""

import argparse
import os
import sys
from importlib import import_module


def main() -> int:
    parser = argparse.ArgumentParser(description="Time the kernels on a GPU.")
    parser.add_argument("--tiny", action="store_true", help="rehearse in Triton's interpreter")
    tiny = parser.parse_args().tiny
    if not tiny and not import_module("torch").cuda.is_available():
        parser.error("torch finds no GPU; --tiny rehearses in Triton's interpreter")
    os.environ["TRITON_INTERPRET"] = str(int(tiny))  # Triton reads this at its import.
    return int(import_module("kernels_table").run())


if __name__ == "__main__":
    sys.exit(main())
