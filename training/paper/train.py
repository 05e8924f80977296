"""From a folder of volumes to a bundle of the paper's recipe, with its model card."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from torch import nn

from mmga.common.errors import MmgaError
from mmga.inference.networks import CLASSIFIER_NAME, DETECTOR_NAMES, GRAPH_NAME, UNET_NAME
from mmga.inference.paper.method import DGCNN_NAME, VGG_NAME, YOLO_NAMES
from mmga.inference.segmentation.seen_share import SEEN_SHARE_NAME
from mmga.training.data.dataset import Source, Split
from mmga.training.evaluation.evaluate import Evaluation, evaluate_new_bundle
from mmga.training.learning.bundling import write_bundle
from mmga.training.learning.detector_task import LABELLER_NAME
from mmga.training.learning.jobs import Jobs, Report
from mmga.training.learning.preparation import claim, usable_sources
from mmga.training.learning.pseudo_labels import LabellingNetworks
from mmga.training.learning.workspace import Workspace
from mmga.training.paper.card import write_card
from mmga.training.paper.graph_stage import collect_examples, fit_graph, held_out_scores, read_examples
from mmga.training.paper.initial_weights import describe, starting_network
from mmga.training.paper.recipe import PaperRecipe
from mmga.training.paper.slices import simulate_slices
from mmga.training.paper.stages import run_stage, weights_path
from mmga.training.thresholds.derive import derive_thresholds, rank_auc, trace_curve
from mmga.weights.manifest import Bundle

_NETWORKS = (VGG_NAME, *YOLO_NAMES)
_BORROWED = (CLASSIFIER_NAME, *DETECTOR_NAMES, GRAPH_NAME, LABELLER_NAME, UNET_NAME, SEEN_SHARE_NAME)
_TRAINING_CASES = 1600
_TUNING_CASES = 600


def train(data: Path, *, out: Path, workspace: Workspace, recipe: PaperRecipe, report: Report) -> Evaluation:
    """Train a bundle into ``out`` from the volumes in ``data``, and give its evaluation on the test patients.

    What the workspace already holds is not done again. Raises :class:`MmgaError` for unusable data or options.
    """
    sources = usable_sources(data)
    shipped = Bundle.open()
    _begin(sources, shipped, out, workspace, recipe)
    learning = [source for source in sources if source.role is Split.DETECTORS]
    tuning = [source for source in sources if source.role is Split.TUNING]

    def show(_: int) -> None:
        for name in _NETWORKS:
            report(f"Training {name}", workspace.steps_logged(name), recipe.schedule(name).steps)

    with Jobs() as jobs:
        jobs.for_each("Reading volumes", partial(prepare, workspace=workspace), sources, report)
        cases = recipe.cases(_TRAINING_CASES, len(learning))
        job = partial(simulate_slices, workspace=workspace, recipe=recipe, cases=cases)
        jobs.for_each("Simulating slices", job, learning, report)
        jobs.run({name: partial(run_stage, name, learning, workspace, recipe) for name in _NETWORKS}, show)
        cases = recipe.cases(_TUNING_CASES, len(tuning))
        job = partial(collect_examples, workspace=workspace, recipe=recipe, cases=cases)
        jobs.for_each("Scanning tuning cases", job, tuning, report)

    report("Fitting the graph network", 0, 1)
    bundle = _write(out, shipped, tuning, workspace, recipe)
    report("Fitting the graph network", 1, 1)
    evaluation = evaluate_new_bundle(data, bundle, effort=recipe.effort, workspace=workspace, report=report)
    write_card(evaluation, [source for source in sources if workspace.subject_path(source).exists()], recipe, shipped)
    return evaluation


def prepare(source: Source, *, workspace: Workspace) -> None:
    """The shipped labeller outlines the glands of a volume that has no masks."""
    workspace.prepare(source)
    if not workspace.subject_path(source).exists():
        workspace.label(source, LabellingNetworks.load(Bundle.open()))


def _begin(sources: Sequence[Source], shipped: Bundle, out: Path, workspace: Workspace, recipe: PaperRecipe) -> None:
    """Refuse now what would otherwise fail hours later."""
    if out.resolve() in [folder.resolve() for folder in (shipped.folder, recipe.start) if folder]:
        raise MmgaError(f"the new bundle would overwrite one that it needs, in {out}: name another --out folder")
    starts = describe(recipe)
    to_try = (YOLO_NAMES[-1], VGG_NAME) if recipe.yolo else (VGG_NAME,)
    for name in to_try:
        if not weights_path(name, workspace).exists():
            starting_network(name, recipe)
    claim(workspace, {"recipe": "paper", **asdict(recipe), **starts}, sources)


def _write(out: Path, shipped: Bundle, tuning: Sequence[Source], workspace: Workspace, recipe: PaperRecipe) -> Bundle:
    examples = read_examples(tuning, workspace)
    scores = held_out_scores(examples, workspace, recipe)
    abnormal = [example.abnormal for example in examples]
    parts: dict[str, nn.Module | bytes] = {
        **{name: weights_path(name, workspace).read_bytes() for name in _NETWORKS},
        DGCNN_NAME: fit_graph(examples, DGCNN_NAME, workspace, recipe),
        **{name: shipped.read(name) for name in _BORROWED if name in shipped.manifest.sha256},
    }
    thresholds = derive_thresholds(scores, abnormal, patients=[example.patient for example in examples])
    return write_bundle(
        out,
        parts,
        recipe="paper",
        simulated_lesions=True,
        thresholds=thresholds,
        curve=trace_curve(scores, abnormal, thresholds, "simulated lesions"),
        validation={"scan_auc": round(rank_auc(scores, abnormal), 4)},
    )
