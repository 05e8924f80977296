"""What outlining and measuring add to a flagged study, in one warm process."""

from collections.abc import Iterator
from functools import partial

from bench import Bench, take_turns
from table import Comparison

from mmga.inference.data.findings import Side, SideFinding
from mmga.inference.pipeline import Examination, Pipeline
from mmga.sr_writer.report import build_report
from mmga.weights.manifest import Bundle
from support.scans import read_study


class _NotMeasuring(Pipeline):
    def measured(self, examination: Examination, side: Side) -> SideFinding:
        return examination.sides[side]


def measure(bench: Bench) -> Iterator[Comparison]:
    def run(pipeline: Pipeline, *, measured: bool) -> None:
        findings = pipeline.analyze(read_study(study.folder), "A")
        assert findings.left.lesion and bool(findings.left.lesion.measurement) is measured
        build_report(findings)

    study = bench.study()
    runs = [
        partial(run, Pipeline(Bundle.open()), measured=True),
        partial(run, _NotMeasuring(Bundle.open()), measured=False),
    ]
    take_turns(1, *runs)  # to warm them
    ours, theirs = take_turns(bench.count(7), *runs)
    yield Comparison("A flagged study", ours, "the same, with its lesion not measured", theirs)
