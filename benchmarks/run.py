"""Time mmga and its peers side by side, in one run, and print the ratios. docs/benchmarks.md gives the method.

python benchmarks/run.py [ROW...]
"""

import argparse
import os
import platform
import statistics
import sys
import tempfile
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from bench import FULL, SMOKE, Bench
from rows import ROWS, Comparison


def main() -> None:
    parser = argparse.ArgumentParser(description="Time mmga beside its peers. Run nothing else meanwhile.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; by default all")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, only to see that it runs")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row is called {unknown.pop()!r}")
    sizes = SMOKE if options.smoke else FULL
    print(f"{_processor()}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}. {sizes}\n")
    print("| Path | mmga, s | Beside | Its time, s | Ratio |\n|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory(prefix="mmga-benchmark-") as folder:
        bench = Bench(Path(folder), sizes)
        for name in options.rows or ROWS:
            for comparison in ROWS[name](bench):
                print(_line(comparison), flush=True)


def _line(comparison: Comparison) -> str:
    ratio = statistics.median(comparison.theirs_s) / statistics.median(comparison.ours_s)
    verdict = f"{ratio:.2f} times faster" if ratio >= 1 else f"{1 / ratio:.2f} times as long"
    cells = comparison.path, _spread(comparison.ours_s), comparison.peer, _spread(comparison.theirs_s), verdict
    return f"| {' | '.join(cells)} |"


def _spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f}" + f" ({min(seconds):.2f} to {max(seconds):.2f})" * (len(seconds) > 1)


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())


if __name__ == "__main__":
    try:
        main()
    except pytest.skip.Exception as absent:
        sys.exit(str(absent))
