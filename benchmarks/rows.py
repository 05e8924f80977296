"""The measurements. Each runs the installed command on default settings, and checks that it did the work."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pydicom

from mmga.inference.findings import Side
from mmga.training.body import Body
from mmga.training.dicom_export import export_series
from mmga.training.phantom import FIELD_MM, make_phantom
from support.commands import MMGA, records, save_series, serving_node, wait_for_deliveries
from support.peers import dcmtk, free_port, run_orthanc, serving, storescu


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


@dataclass(frozen=True)
class Comparison:
    path: str
    ours_s: list[float]
    peer: str
    theirs_s: list[float]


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
        rounds = [[_timed(work) for work in works] for _ in range(self.sizes.repeats)]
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


def report(bench: Bench) -> Iterator[Comparison]:
    times = [(sending, reporting) for _, sending, reporting in bench.through_node()]
    from paper import time_networks

    sizes = bench.sizes
    paper = (
        "the paper's networks",
        [time_networks(slices=sizes.paper_slices, kept=sizes.paper_kept, size_px=sizes.paper_px)],
    )
    yield Comparison("Last slice sent to report stored", [reporting for _, reporting in times], *paper)
    yield Comparison("First slice sent to report stored", [sum(both) for both in times], *paper)


def receive(bench: Bench) -> Iterator[Comparison]:
    with _other_receivers(bench) as ports:
        ours: list[float] = []
        theirs: dict[str, list[float]] = {name: [] for name in ports}
        for scan, sending, _ in bench.through_node():
            ours.append(sending)
            for name, port in ports.items():
                theirs[name].append(_timed(storescu, scan, port=port, called="PACS"))
                os.sync()
    for name, times in theirs.items():
        yield Comparison("Receiving a series", ours, name, times)


@contextmanager
def _other_receivers(bench: Bench) -> Iterator[dict[str, int]]:
    with ExitStack() as stack:
        ports = {"Orthanc": stack.enter_context(run_orthanc(bench.new_folder())).port}
        for name, command in {
            "DCMTK `storescp`, no sync": [dcmtk("storescp")],
            "pynetdicom's `storescp`, no sync": [sys.executable, "-m", "pynetdicom", "storescp"],
        }.items():
            folder, ports[name] = bench.new_folder(), free_port()
            stack.enter_context(
                serving([*command, "-od", folder, str(ports[name])], folder=folder, ports=[ports[name]])
            )
        yield ports


def analyze(bench: Bench) -> Iterator[Comparison]:
    scans = bench.scans(bench.sizes.studies)
    one, many, decoding = bench.repeat(
        lambda: bench.analyze(scans[:1]),
        lambda: bench.analyze(scans),
        lambda: sum(pydicom.dcmread(path).pixel_array.size for scan in scans for path in scan.iterdir()),
    )
    ours = [(all_s - first_s) / (len(scans) - 1) for first_s, all_s in zip(one, many, strict=True)]
    theirs = [seconds / len(scans) for seconds in decoding]
    yield Comparison("`mmga analyze`, each further study", ours, "pydicom reading and decoding it", theirs)


def cold(bench: Bench) -> Iterator[Comparison]:
    scans = bench.scans(1)
    imports = "import torch, mmga.inference.yolo, torch_geometric"
    ours, theirs = bench.repeat(lambda: bench.analyze(scans), lambda: bench.run(sys.executable, "-c", imports))
    yield Comparison(
        "`mmga analyze` of one study, from cold", ours, "importing torch, ultralytics, torch-geometric", theirs
    )


def commands(bench: Bench) -> Iterator[Comparison]:
    folder = bench.new_folder()
    with serving_node(folder):
        helping, status, theirs = bench.repeat(
            lambda: bench.run(MMGA, "--help"),
            lambda: bench.run(MMGA, "status", "--config", folder / "mmga.toml"),
            lambda: bench.run(sys.executable, "-c", "import pydicom"),
        )
    yield Comparison("`mmga --help`", helping, "importing pydicom", theirs)
    yield Comparison("`mmga status`", status, "importing pydicom", theirs)


def _timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


ROWS = {row.__name__: row for row in (receive, analyze, cold, commands, report)}
