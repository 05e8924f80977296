"""``mmga evaluate``: a bundle's figures on simulated cases, made from patients that it did not learn from."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mmga.common.errors import MmgaError
from mmga.conf.schema import InferenceSettings
from mmga.inference.data.findings import Side
from mmga.inference.data.volume import Volume
from mmga.inference.pipeline import Pipeline
from mmga.training.data.dataset import Source, Split, find_sources
from mmga.training.evaluation.bootstrap import Figure
from mmga.training.evaluation.detection_metrics import Measures
from mmga.training.evaluation.measurement_errors import REFINE_EVERY, with_measurements
from mmga.training.evaluation.outcomes import CaseResult, compare
from mmga.training.evaluation.real_slices import RealSlices, check_real_slices
from mmga.training.evaluation.real_volumes import RealVolume, check_real_volumes
from mmga.training.learning.bundling import write_manifest
from mmga.training.learning.jobs import Jobs, Report
from mmga.training.learning.pseudo_labels import LabellingNetworks
from mmga.training.learning.workspace import Workspace
from mmga.training.simulation.cases import Case, cases_of
from mmga.training.simulation.misorientation import MISTAKES, misorient
from mmga.weights.manifest import Bundle

CASES = 50
_MOST_CASES = 2000
_SEED = 2**20
"""The same cases for every bundle, and others than those that the graph network is fitted on."""


@dataclass(frozen=True)
class Evaluation:
    """A bundle's results on the patients of one role."""

    bundle: Bundle
    role: Split
    outcomes: list[CaseResult]
    left_out: list[str]
    """Volumes without masks in which both glands were not found, so that they have no truth."""
    measures: Measures
    figures: dict[str, dict[str, Figure]]
    real_slices: RealSlices | None
    real_volumes: list[RealVolume]

    @property
    def real_scans(self) -> int:
        return sum(outcome.as_scanned for outcome in self.outcomes)

    @property
    def patients(self) -> list[str]:
        return sorted({outcome.patient for outcome in self.outcomes})


def evaluate(
    data: Path,
    bundle: Bundle,
    *,
    role: Split,
    cases: int,
    workspace: Workspace,
    report: Report,
    labelling: Bundle,
) -> Evaluation:
    """Simulate cases from the volumes in ``data`` that have this ``role``, and run the bundle on them.

    ``cases`` are for each volume, and fewer if there are so many volumes that they would pass ``_MOST_CASES``. The
    ``labelling`` bundle outlines the glands of volumes without masks. Raises :class:`MmgaError` if no patient is
    usable or the bundle is damaged.
    """
    sources = [source for source in find_sources(data) if source.role is role]
    bundle.verify()
    cases = min(cases, max(_MOST_CASES // max(len(sources), 1), 4))
    with Jobs() as jobs:
        job = partial(_run_cases, bundle=bundle, labelling=labelling, cases=cases, workspace=workspace)
        results = jobs.for_each(f"Evaluating {role} patients", job, sources, report)
    outcomes = [outcome for each in results for outcome in each]
    if not outcomes:
        raise MmgaError(f"{data} has no usable patient in the {role} set")
    measures = Measures(outcomes, bundle.manifest.thresholds, bundle.manifest.scorers)
    left_out = [source.name for source, each in zip(sources, results, strict=True) if not each]
    real_slices = check_real_slices(data, bundle, workspace.device)
    real_volumes = check_real_volumes(data, bundle, workspace.device) if role is Split.TEST else []
    return Evaluation(bundle, role, outcomes, left_out, measures, measures.sections(), real_slices, real_volumes)


def evaluate_new_bundle(
    data: Path, bundle: Bundle, *, effort: float, workspace: Workspace, report: Report
) -> Evaluation:
    """Evaluate a bundle that was just trained on the test patients, and write their curves into its manifest."""
    cases = max(round(CASES * effort), 4)
    evaluation = evaluate(
        data, bundle, role=Split.TEST, cases=cases, workspace=workspace, report=report, labelling=bundle
    )
    manifest = bundle.manifest
    scorers = {
        name: each.model_copy(update={"held_out": evaluation.measures.held_out(name, each.thresholds)})
        for name, each in manifest.scorers.items()
    }
    held_out = evaluation.measures.held_out(None, manifest.thresholds)
    bundle = write_manifest(bundle.folder, manifest.model_copy(update={"held_out": held_out, "scorers": scorers}))
    return replace(evaluation, bundle=bundle)


def _run_cases(
    source: Source, *, bundle: Bundle, labelling: Bundle, cases: int, workspace: Workspace
) -> list[CaseResult]:
    settings = InferenceSettings(device=workspace.device, threads=1, second_opinions=tuple(bundle.manifest.scorers))
    pipeline = Pipeline(bundle, settings)
    workspace.prepare(source)
    if not source.labelled:
        workspace.label(source, LabellingNetworks.load(labelling))
    subject = workspace.subject(source)
    made = cases_of(subject, source.name, cases, seed=_SEED) if subject else ()
    return [run_case(pipeline, case, source, number) for number, case in enumerate(made)]


def run_case(pipeline: Pipeline, case: Case, source: Source, number: int) -> CaseResult:
    """Run the pipeline on one case, and give what it found beside the truth."""
    examination = pipeline.examine(case.scan.stack, threshold=0)
    if case.as_scanned:  # Only its box is judged: a real lesion's outline may have been painted from boxes.
        examination = replace(examination, sides={side: pipeline.measured(examination, side) for side in Side})
    outcome = compare(case, examination, source, number)

    mistake = list(MISTAKES)[number % len(MISTAKES)]
    with ThreadPoolExecutor(1) as threads:
        conflict = pipeline.check_orientation(Volume(misorient(case.scan.stack, mistake), threads=threads))
    outcome = replace(outcome, conflict_found=bool(conflict))
    if case.as_scanned:
        return outcome
    threshold = pipeline.bundle.manifest.thresholds.A
    refining = number % REFINE_EVERY == 2
    return with_measurements(outcome, case, examination, pipeline.measurer, threshold=threshold, refining=refining)
