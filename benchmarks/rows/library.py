"""``mmga.analyze`` in a loop, beside the pipeline that it wraps."""

from collections.abc import Iterator
from functools import partial

from bench import Bench, analyze_nodule, take_turns
from table import Comparison

from mmga.inference.pipeline import Pipeline
from mmga.weights.manifest import Bundle
from support.scans import read_study


def measure(bench: Bench) -> Iterator[Comparison]:
    def pipeline_alone() -> None:
        assert pipeline.analyze(read_study(study.folder), "A").left.lesion

    pipeline = Pipeline(Bundle.open())
    study = bench.scan_at(5)
    calls = partial(analyze_nodule, study.folder), pipeline_alone
    (_, *ours), (_, *theirs) = take_turns(1 + bench.count(10), *calls)  # The first loads the networks.
    path = f"`mmga.analyze`, each further call: {len(study.files)} slices"
    yield Comparison(path, ours, "reading it and running the pipeline", theirs)
