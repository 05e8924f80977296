import importlib
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.shared import CHECKOUT

BENCHMARKS = CHECKOUT / "benchmarks"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def cells(printed):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in printed.splitlines() if line.startswith("| ")]


def test_the_rows_that_share_a_node_run_at_a_tiny_size():
    command = [sys.executable, BENCHMARKS / "run.py", "--smoke", "associations", "commands", "receive"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if "left out" in done.stdout:
        pytest.skip(done.stdout)
    assert done.returncode == 0, done.stdout + done.stderr
    _, *lines = cells(done.stdout)
    assert all(" times " in ratio for *_, ratio, _ in lines)
    assert [target.endswith((": met", ": MISSED")) for *_, target in lines] == [True, False, False, True, True, True]


def test_every_row_imports_and_has_its_method_in_the_docs(load):
    names, doc = load("run").ROWS, (CHECKOUT / "docs/benchmarks.md").read_text()
    assert {path.stem for path in BENCHMARKS.glob("rows/[a-z]*.py")} == set(names)
    assert all(load(f"rows.{name}").measure and f"\n| `{name}` |" in doc for name in names)


def test_a_row_that_fails_or_lacks_its_data_loses_no_other_line(load, monkeypatch, tmp_path, capsys):
    def sound(bench):
        yield load("table").Comparison("ours", [1], "theirs", [2])
        yield "A note."

    def failing(bench):
        yield from sound(bench)
        raise AssertionError

    rows = {"failing": failing, "lacking": lambda bench: pytest.skip("needs data"), "sound": sound}
    for name, measure in rows.items():
        monkeypatch.setitem(sys.modules, f"rows.{name}", SimpleNamespace(measure=measure))
    bench = load("bench").Bench(tmp_path, load("bench").SMOKE)
    assert load("run").print_table(bench, ["lacking", "sound"])
    capsys.readouterr()
    assert not load("run").print_table(bench, list(rows))
    printed = capsys.readouterr().out
    figures = ["1.00 s", "FAILED with AssertionError", "left out: it needs data", "1.00 s"]
    assert [line[1] for line in cells(printed)[1:]] == figures
    assert printed.count("\n- A note.") == 2


@pytest.mark.parametrize(
    ("ours", "target", "ratio", "verdict"),
    [
        ([1, 1, 9], ("faster", 2), "2.00 times faster", "2 times faster: met"),
        ([1.1], ("faster", 2), "1.82 times faster", "2 times faster: MISSED"),
        ([8], ("at_most", 4), "4.00 times as long", "at most 4 times as long: met"),
        ([2.1], ("at_most", 1), "1.05 times as long", "no longer: MISSED"),
        ([-0.1], ("at_most", 4), "lost in the noise", ""),
        ([199], ("under_mb", 200), "99.5 times as much", "under 200 MB: met"),
        ([200], ("under_mb", 200), "100 times as much", "under 200 MB: MISSED"),
    ],
)
def test_a_target_is_judged_by_the_medians(load, ours, target, ratio, verdict):
    table, (kind, figure) = load("table"), target
    unit = "MB" if kind == "under_mb" else "s"
    line = table.Comparison("ours", ours, "theirs", [2], getattr(table.Target, kind)(figure), unit)
    assert cells(str(line))[0][-2:] == [ratio, verdict]
