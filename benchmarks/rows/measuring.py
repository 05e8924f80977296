"""What the U-Net and the measurements add to a flagged study, in one warm process."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench import Bench, take_turns
from table import Comparison

from mmga.inference.pipeline import Pipeline
from mmga.sr_writer.report import build_report
from mmga.weights.manifest import Bundle
from support.scans import read_study


def measure(bench: Bench) -> Iterator[Comparison]:
    def run(pipeline: Pipeline, *, measured: bool) -> None:
        findings = pipeline.analyze(read_study(study.folder), "A")
        assert findings.left.lesion and bool(findings.left.lesion.measurement) is measured
        build_report(findings)

    study, whole = bench.study(), Bundle.open(None, "mmga")
    hashes = {name: digest for name, digest in whole.manifest.sha256.items() if name != "unet"}
    bare = replace(whole, manifest=whole.manifest.model_copy(update={"sha256": hashes}))
    full, unmeasured = Pipeline(Bundle.open()), Pipeline(Bundle.open())
    unmeasured.measurer = None
    runs = [partial(run, each, measured=each is full) for each in (full, unmeasured, Pipeline(bare))]
    take_turns(1, *runs)  # to warm them
    ours, *others = take_turns(bench.count(7), *runs)
    for peer, theirs in zip(("the same, with its lesion not measured", "the same, with no U-Net"), others, strict=True):
        yield Comparison("A flagged study", ours, peer, theirs)
