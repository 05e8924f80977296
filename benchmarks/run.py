"""Time mmga and its peers side by side, in one run, and print the ratios. docs/benchmarks.md gives the method.

python benchmarks/run.py [ROW...]
"""

import argparse
import importlib
import os
import platform
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from avx2 import held_to_avx2
from bench import FULL, SMOKE, Bench
from table import HEADING, Comparison, no_figure

ROWS = (
    "receive",
    "report",
    "analyze",
    "compressed",
    "commands",
    "cold",
    "long",
    "console",
    "backfill",
    "senders",
    "associations",
    "real",
    "viewer",
    "validate",
    "reconcile",
    "backup",
    "erase",
    "shadow",
    # These load torch and ultralytics here, which changes the environment that later commands would inherit.
    "measuring",
    "library",
    "formats",
    "all_along",
    "evaluation",
    "training",
)
"""Modules of ``rows``, in the order in which they run."""
ALSO_ON_AVX2 = ("report", "analyze", "compressed", "cold")
"""The rows whose time is mostly the networks'. They run a second time, without bfloat16."""


def main() -> int:
    parser = argparse.ArgumentParser(description="Time mmga beside its peers. Run nothing else meanwhile.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; by default all")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, only to see that it runs")
    parser.add_argument("--whole-paper", action="store_true", help="run every pass of the paper's networks")
    options = parser.parse_args()
    unknown = set(options.rows) - set(ROWS)
    if unknown:
        parser.error(f"no row is called {unknown.pop()!r}")
    sizes = replace(SMOKE if options.smoke else FULL, whole_paper=options.whole_paper)
    warning = "A smoke run, whose figures mean nothing. " if sizes.smoke else ""
    print(warning + _machine(), end="\n\n")
    with tempfile.TemporaryDirectory(prefix="mmga-benchmark-") as folder:
        bench = Bench(Path(folder), sizes)
        with bench.servers:
            return 0 if print_table(bench, [name for name in ROWS if name in (options.rows or ROWS)]) else 1


def print_table(bench: Bench, names: list[str]) -> bool:
    """Each line as soon as it is known, and then the rows' notes. False if a row failed; the others still run."""
    print(HEADING, flush=True)
    notes = []
    took = []
    succeeded = True
    try:
        for name, on_avx2 in _runs(names):
            started = time.perf_counter()
            try:
                with _on_cpu(bench, avx2=on_avx2), bench.row():
                    for result in importlib.import_module(f"rows.{name}").measure(bench):
                        if isinstance(result, Comparison):
                            print(replace(result, path=result.path + ", on AVX2" * on_avx2), flush=True)
                        elif not on_avx2:
                            notes.append(result)
            except pytest.skip.Exception as absent:
                print(no_figure(name, f"left out: it {absent}"), flush=True)
            except Exception as error:
                traceback.print_exc()
                print(no_figure(name, f"FAILED with {type(error).__name__}"), flush=True)
                succeeded = False
            took.append(f"{name} {time.perf_counter() - started:.0f} s")
    finally:
        print("".join(f"\n- {note}" for note in notes), flush=True)
        print(f"The rows took: {', '.join(took)}", file=sys.stderr)
    return succeeded


def _runs(names: list[str]) -> Iterator[tuple[str, bool]]:
    for name in names:
        yield name, False
        if name in ALSO_ON_AVX2:
            yield name, True


@contextmanager
def _on_cpu(bench: Bench, *, avx2: bool) -> Iterator[None]:
    """A node keeps the instructions that it started with, so none lives across the change."""
    if not avx2:
        yield
        return
    bench.stop_node()
    try:
        with held_to_avx2():
            yield
    finally:
        bench.stop_node()


def _machine() -> str:
    facts = {}
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        name, _, value = line.partition(":")
        facts[name.strip()] = value.strip()
    processor = facts.get("model name", platform.machine())
    bf16 = " with AVX-512 BF16" if "avx512_bf16" in facts.get("flags", "") else ""
    cores = len(os.sched_getaffinity(0))
    gib = psutil.virtual_memory().total / 2**30
    return f"On {cores} cores of {processor}{bf16}, {gib:.0f} GiB of memory and Python {platform.python_version()}."


if __name__ == "__main__":
    sys.exit(main())
