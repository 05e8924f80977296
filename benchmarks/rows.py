"""The measurements. Each runs the installed command on default settings, and checks that it did the work."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import pydicom
from bench import Bench, timed

from support.commands import MMGA, serving_node
from support.peers import dcmtk, free_port, run_orthanc, serving, storescu


@dataclass(frozen=True)
class Comparison:
    path: str
    ours_s: list[float]
    peer: str
    theirs_s: list[float]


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
                theirs[name].append(timed(storescu, scan, port=port, called="PACS"))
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


def measuring(bench: Bench) -> Iterator[Comparison]:
    from mmga.inference.dicom.reader import find_files, read_studies
    from mmga.inference.pipeline import Pipeline
    from mmga.sr_writer.report import build_report
    from mmga.weights.manifest import Bundle

    def run(pipeline: Pipeline, *, measured: bool) -> None:
        (study,), _ = read_studies(find_files(scans))
        findings = pipeline.analyze(study, "A")
        assert findings.left.lesion and bool(findings.left.lesion.measurement) is measured
        build_report(findings)

    scans, whole = bench.scans(1), Bundle.open(None, "mmga")
    hashes = {name: digest for name, digest in whole.manifest.sha256.items() if name != "unet"}
    bare = replace(whole, manifest=whole.manifest.model_copy(update={"sha256": hashes}))
    full, unmeasured = Pipeline(Bundle.open()), Pipeline(Bundle.open())
    unmeasured.measurer = None
    runs = [partial(run, each, measured=each is full) for each in (full, unmeasured, Pipeline(bare))]
    bench.repeat(*runs)  # to warm them
    ours, *others = bench.repeat(*runs)
    for peer, theirs in zip(("the same, with its lesion not measured", "the same, with no U-Net"), others, strict=True):
        yield Comparison("A flagged study", ours, peer, theirs)


def cold(bench: Bench) -> Iterator[Comparison]:
    scans = bench.scans(1)
    imports = "import torch, mmga.inference.yolo, torch_geometric"
    ours, theirs = bench.repeat(
        lambda: bench.analyze(scans), lambda: bench.run(sys.executable, "-Wignore", "-c", imports)
    )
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


ROWS = {row.__name__: row for row in (receive, analyze, measuring, cold, commands, report)}
