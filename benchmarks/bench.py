"""The scans and the ways of running mmga that the rows share."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mmga.inference.findings import Side
from mmga.training.body import Body
from mmga.training.dicom_export import export_series
from mmga.training.phantom import FIELD_MM, make_phantom
from support.commands import MMGA, records, save_series, serving_node, wait_for_deliveries
from support.peers import run_orthanc, storescu


@dataclass(frozen=True)
class Sizes:
    slices: int
    size_px: int
    studies: int
    repeats: int
    paper_slices: int
    paper_kept: int
    paper_px: int


FULL = Sizes(slices=255, size_px=512, studies=9, repeats=3, paper_slices=255, paper_kept=49, paper_px=512)
SMOKE = Sizes(slices=40, size_px=256, studies=2, repeats=1, paper_slices=1, paper_kept=1, paper_px=32)


@dataclass
class Bench:
    root: Path
    sizes: Sizes

    @cached_property
    def phantom(self) -> Body:
        counts = self.sizes.size_px, self.sizes.size_px, self.sizes.slices
        x, y, z = (field / count for field, count in zip(FIELD_MM, counts, strict=True))
        return make_phantom(nodules={Side.LEFT: 25}, spacing_mm=(x, y, z))

    def scans(self, count: int) -> list[Path]:
        """Studies of the phantom, each with its own UIDs, written out so that no timing waits for them."""
        paths = [self.root / f"scan-{index}" for index in range(count)]
        for path in paths:
            if not path.exists():
                save_series(export_series(self.phantom), path)
        os.sync()
        return paths

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def repeat(self, *works: Callable[[], object]) -> list[list[float]]:
        """The times of each piece of work. They take turns, so that a slow minute slows them all."""
        rounds = [[timed(work) for work in works] for _ in range(self.sizes.repeats)]
        return [list(times) for times in zip(*rounds, strict=True)]

    def run(self, *command: object) -> str:
        return subprocess.run([*map(str, command)], cwd=self.root, stdout=subprocess.PIPE, text=True, check=True).stdout

    def analyze(self, scans: list[Path]) -> None:
        printed = self.run(MMGA, "analyze", *scans, "--json", "--out", self.new_folder())
        assert [study["verdict"] for study in records(printed)] == ["flagged"] * len(scans)

    def through_node(self) -> Iterator[tuple[Path, float, float]]:
        """Each scan, the seconds to send it, and those from then until Orthanc has stored all of its report."""
        folder, scans = self.new_folder(), self.scans(self.sizes.repeats)
        with run_orthanc(folder / "orthanc") as pacs, serving_node(folder, pacs=pacs) as port:
            for count, scan in enumerate(scans, start=1):
                started = time.perf_counter()
                storescu(scan, port=port)
                sent = time.perf_counter()
                wait_for_deliveries(folder, count)
                yield scan, sent - started, time.perf_counter() - sent
            series = [each["MainDicomTags"]["SeriesDescription"] for each in pacs.get("/series?expand")]
            assert series == ["MMGA adrenal FLAGGED"] * 2 * len(scans)


def timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started
