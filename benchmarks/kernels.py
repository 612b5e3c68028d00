"""Time the kernels beside torch's SDPA, vLLM's Triton kernels and a plain copy.

    python benchmarks/kernels.py          # on a GPU
    python benchmarks/kernels.py --tiny   # a rehearsal in Triton's interpreter

Exits 1 if a result is wrong or a case fails. A missed target is printed as such.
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
