"""A case of ``mmga evaluate``, beside the pipeline alone on the same slices."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from bench import Bench, take_turns
from table import Comparison

from mmga.conf.schema import InferenceSettings
from mmga.inference.data.study import Slice, Study
from mmga.inference.pipeline import Pipeline
from mmga.training.data.dataset import Source
from mmga.training.data.subject import Subject
from mmga.training.evaluation.evaluate import run_case
from mmga.training.evaluation.measurement_errors import REFINE_EVERY
from mmga.training.phantom import make_phantom
from mmga.training.simulation.cases import Case, cases_of
from mmga.weights.manifest import Bundle


class _Ready:
    """A simulated slice that is imaged only once."""

    def __init__(self, source: Slice) -> None:
        self.image = source.image
        self.plane = source.plane
        self.hu = cache(source.hu)


def measure(bench: Bench) -> Iterator[Comparison]:
    bundle = Bundle.open()
    count = bench.count(REFINE_EVERY, smoke=3)
    pipeline = Pipeline(bundle, InferenceSettings(threads=1, second_opinions=tuple(bundle.manifest.scorers)))
    source = Source("phantom", ct=Path(), organs=Path())
    subject = Subject.prepare(make_phantom(seed=11), organs_known=True)
    studies = list(map(_ready_study, cases_of(subject, source.name, count, seed=0)))

    def analyze() -> list[list[str]]:
        return [[side.verdict for side in pipeline.analyze(study, "A").sides.values()] for study in studies]

    def evaluate() -> None:
        cases = enumerate(cases_of(subject, source.name, count, seed=0))
        outcomes = [run_case(pipeline, case, source, number) for number, case in cases]
        assert [[side.verdict(bundle.manifest.thresholds.A) for side in each.sides] for each in outcomes] == verdicts

    verdicts = analyze()  # This also images the slices, and warms the pipeline.
    assert any("flagged" in sides for sides in verdicts), verdicts
    ours, theirs = ([each / count for each in times] for times in take_turns(bench.count(2), evaluate, analyze))
    yield Comparison("Evaluation, each case", ours, "the pipeline alone, on ready slices", theirs)


def _ready_study(case: Case) -> Study:
    stack = case.scan.stack
    return Study("simulated", stack.slices[0].image, (replace(stack, slices=tuple(map(_Ready, stack.slices))),))
