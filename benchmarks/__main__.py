"""python -m benchmarks [CASE ...]: run benchmarks, and print each figure beside its peer's."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

# Where these are set, they hold NumPy to slow kernels.
if {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    os.execve(sys.executable, [sys.executable, "-m", "benchmarks", *sys.argv[1:]], environment)

from benchmarks import decoding, encoding, extraction, faults, measure, queries, scaling, sources

CASES = {
    name: case
    for module in (encoding, decoding, extraction, queries, scaling, sources, faults)
    for name, case in module.CASES.items()
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {' '.join(CASES)}")
parser.add_argument(
    "--keep", type=Path, metavar="DIR", help="keep the generated stores here for the next run"
)
options = parser.parse_args()
for unknown in set(options.cases) - set(CASES):
    parser.error(f"no case {unknown!r}")

print(measure.machine())
with tempfile.TemporaryDirectory() as scratch:
    os.environ["ACTSTORE_CACHE"] = f"{scratch}/cache"
    for name in options.cases or CASES:
        print(f"\n## {name}: {CASES[name].__doc__}")
        CASES[name](options.keep or Path(scratch))
