"""A live study while ``mmga backfill`` screens the PACS as fast as it can."""

import csv
import subprocess
from collections.abc import Iterator

from bench import Bench
from table import Comparison

from mmga.training.data.dicom_export import export_series
from support.commands import MMGA
from support.peers import storescu, wait_until

_DAYS = [f"201903{day:02}" for day in range(1, 13)]
"""Each has one old study."""


def measure(bench: Bench) -> Iterator[Comparison]:
    node = bench.node
    tries = bench.count(5)
    csv_path = bench.new_folder() / "findings.csv"
    images = export_series(bench.body)
    old = []
    for day in _DAYS:
        for image in images:
            image.StudyDate = day
        old.append(bench.save(images))
    storescu(*(study.folder for study in old), port=node.pacs.port, called=node.pacs.ae_title)
    idle = [node.send_and_wait(bench.study()).stored_s for _ in range(tries)]
    live = bench.studies(tries)
    busy = []
    command = [MMGA, "backfill", "--from", _DAYS[0], "--to", _DAYS[-1], "--csv", csv_path, "--config", node.config]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as backfill:
        try:
            wait_until(lambda: any(node.events("received", study) for study in old), what="the first old study")
            for study in live:
                timings = node.send_and_wait(study)
                if all(node.events("analysed", each) for each in old):
                    break  # The node was idle for part of that one.
                busy.append(timings.stored_s)
            assert backfill.wait(timeout=300) == 0
        finally:
            backfill.kill()
    with csv_path.open(encoding="utf-8-sig") as file:
        outcomes = [(row["outcome"], row["verdict"]) for row in csv.DictReader(file)]
    assert outcomes == [("analysed", "flagged")] * len(old)
    assert busy, "the backfill ended before the first live study did"
    path = "A live study during a backfill, first slice sent to report stored"
    yield Comparison(path, busy, "the same on an idle node", idle)
