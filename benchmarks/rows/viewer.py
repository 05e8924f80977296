"""The viewer's requests, in this process. The browser makes the reformats, from the same slices."""

import os
from collections.abc import Iterator
from pathlib import Path

from bench import Bench, timed
from fastapi.testclient import TestClient
from ledgers import long_ledger
from sqlalchemy import select
from studies import real_anatomy, resliced
from table import Comparison, Target, tenfold

from mmga.scp.ledger.tables import InstanceRow, SeriesRow
from mmga.scp.storage.data_dir import DataFolder
from mmga.training.data.dicom_export import export_series
from support.console import Console


def measure(bench: Bench) -> Iterator[Comparison]:
    body = real_anatomy(51, bench.sizes.size_px)
    opening, fetching = {}, {}
    for count in (bench.count(100, smoke=40), bench.count(1000, smoke=80)):
        images = export_series(resliced(body, count))
        study = bench.save(images)
        files = {image.SOPInstanceUID: path for image, path in zip(images, study.files, strict=True)}
        with long_ledger(bench, 100) as console, console.person() as client:
            numbers = range(1, 2 + bench.count(3))
            for number in numbers:
                _hold(console, number, files)
            _, *opening[count] = (timed(_open, client, number, count) for number in numbers)
            spread = list(files)[:: count // 40]
            fetching[count] = [timed(_fetch, client, uid, bench.sizes.size_px) for uid in spread]
    yield tenfold("Viewer, opening a series", "slices", opening)
    yield tenfold("Viewer, each slice for scrolling or a reformat", "slices", fetching, Target.at_most(2))


def _hold(console: Console, number: int, files: dict[str, Path]) -> None:
    """Each try opens another study, since the console remembers the headers that it has read."""
    folder = DataFolder(console.site.settings.node.data_dir).study(number)
    folder.mkdir(parents=True)
    with console.site.writing.begin() as tx:
        series = tx.scalars(select(SeriesRow).filter_by(study_id=number)).one()
        series.instance_count = len(files)
        for uid, path in files.items():
            os.link(path, folder / path.name)
            tx.add(InstanceRow(series_id=series.id, uid=uid, file=path.name))


def _open(client: TestClient, number: int, count: int) -> None:
    assert len(client.get(f"/api/studies/{number}/sides/left/stack").json()["slices"]) == count


def _fetch(client: TestClient, uid: str, size_px: int) -> None:
    answer = client.get("/api/studies/1/pixels", params={"series_uid": "2.25.1.1", "sop_instance_uid": uid})
    assert len(answer.content) == 2 * size_px**2, answer
