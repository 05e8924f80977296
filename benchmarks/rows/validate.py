"""``mmga validate`` on the scores in a ledger."""

import json
import random
from collections.abc import Iterator

from bench import Bench
from ledgers import long_ledger, run_command
from sqlalchemy import select
from table import Comparison, tenfold

from mmga.scp.ledger.tables import StudyRow


def measure(bench: Bench) -> Iterator[Comparison]:
    counts = bench.count(1000, smoke=100), bench.count(10_000, smoke=200)
    yield tenfold("`mmga validate` from the ledger", "studies", {count: _validate(bench, count) for count in counts})


def _validate(bench: Bench, count: int) -> list[float]:
    """The truth differs from one verdict in ten."""
    with long_ledger(bench, count) as console, console.site.reading.begin() as tx:
        flags = tx.execute(select(StudyRow.uid, StudyRow.flagged)).all()
    rng = random.Random(0)
    out = bench.new_folder()
    rows = (f"{uid},{flagged != (rng.random() < 0.1):d}\n" for uid, flagged in flags)
    (out / "truth.csv").write_text("study_uid,truth\n" + "".join(rows))
    command = "validate", out / "truth.csv", "--out", out
    times = [run_command(console.site.settings, *command).whole_s for _ in range(bench.count(2))]
    found = json.loads((out / "validation.json").read_text())
    assert found["studies"] == count and found["errors"] and found["auc"]["value"] > 0.5
    return times
