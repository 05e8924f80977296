"""``mmga train``: from a folder of volumes to a bundle with its model card."""

from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path

import safetensors.numpy
from torch import nn

from mmga.common.errors import MmgaError
from mmga.inference.coverage.orientation import ORIENTATION_NAME, OrientationNetwork
from mmga.inference.networks import GRAPH_NAME, UNET_NAME
from mmga.inference.scoring.fusion import FUSION_NAME
from mmga.inference.scoring.histogram import FOREST_NAME
from mmga.inference.segmentation.seen_share import SEEN_SHARE_NAME
from mmga.inference.steps.slices_of_interest import SliceClassifier
from mmga.training.data.dataset import Source, Split, find_masks
from mmga.training.evaluation.evaluate import Evaluation, evaluate_new_bundle
from mmga.training.evaluation.pages import write_model_card
from mmga.training.learning.bundling import write_bundle
from mmga.training.learning.detector_task import LABELLER_NAME, DetectorTrainee, Labeller
from mmga.training.learning.examples import collect_examples, read_examples
from mmga.training.learning.jobs import Jobs, Report
from mmga.training.learning.preparation import claim, usable_sources
from mmga.training.learning.pseudo_labels import LabellingNetworks
from mmga.training.learning.scorers import cross_validate, fit_fusion, fit_graph, tune
from mmga.training.learning.stages import Recipe, Stage, run_forest_stage, run_in_turn, trained
from mmga.training.learning.unet_task import UNetTrainee
from mmga.training.learning.workspace import Workspace
from mmga.weights.manifest import Bundle


def train(data: Path, *, out: Path, workspace: Workspace, recipe: Recipe, report: Report) -> Evaluation:
    """Return the new bundle's evaluation on the test patients. What the workspace already holds is not done again."""
    sources = usable_sources(data)
    if recipe.start and recipe.start.resolve() == out.resolve():
        raise MmgaError(f"the new bundle would overwrite the one it starts from, in {out}: name another --out folder")
    if recipe.age_and_sex and not any(source.boxes for source in sources):
        raise MmgaError("--age-and-sex needs DICOM studies in boxed/: simulated lesions say nothing of either")
    start = Bundle.open(recipe.start) if recipe.start else None
    if start and start.manifest.recipe != "default":
        raise MmgaError(f"{recipe.start} is a bundle of the paper's recipe: add --recipe paper")
    claim(workspace, {**asdict(recipe), "start": start and start.hash}, sources)
    tuning = [source for source in sources if source.role is Split.TUNING]

    kept_orientation = start.read(ORIENTATION_NAME) if start and ORIENTATION_NAME in start.manifest.sha256 else None
    masks = find_masks(data)
    unlabelled = [source for source in sources if not source.labelled and source.role is not Split.TEST]

    with Jobs() as jobs:

        def side_by_side(*chains: list[Stage]) -> None:
            def show(_: int) -> None:
                for stage in chain.from_iterable(chains):
                    report(f"Training {stage.name}", workspace.steps_logged(stage.name), stage.schedule.steps)

            run = partial(run_in_turn, sources=sources, masks=masks, workspace=workspace, recipe=recipe)
            jobs.run({stages[0].name: partial(run, stages) for stages in chains}, show)

        def label_volumes(round_number: int) -> None:
            job = partial(_label, workspace=workspace, recipe=recipe, round_number=round_number)
            jobs.for_each(f"Labelling volumes, round {round_number}", job, unlabelled, report)

        jobs.for_each("Reading volumes", workspace.prepare, sources, report)
        if not workspace.subject_paths(sources, Split.DETECTORS):
            raise MmgaError("no labelled patient in the detectors set shows both glands")
        if not recipe.start:
            side_by_side([recipe.first_unet], [recipe.first_detector], [recipe.first_classifier])
        label_volumes(1)
        side_by_side(
            [recipe.labelling_unet], [recipe.early_trunk], *([] if kept_orientation else [[recipe.orientation]])
        )
        label_volumes(2)
        side_by_side([recipe.unet, recipe.last_unet], [recipe.trunk, *recipe.branches], [recipe.classifier])
        forest = {FOREST_NAME: partial(run_forest_stage, sources, workspace, recipe)}
        jobs.run(forest, lambda done: report("Fitting the forest", done, 1))
        collect = partial(collect_examples, workspace=workspace, recipe=recipe, cases=recipe.cases(len(tuning)))
        jobs.for_each("Scanning tuning cases", collect, tuning, report)

    report("Fitting the scorers", 0, 1)
    examples = read_examples(tuning, workspace)
    tuned = tune(examples, cross_validate(examples, workspace, recipe))
    unet_trainee = trained(recipe.last_unet, workspace, UNetTrainee())
    parts: dict[str, nn.Module | bytes] = {
        recipe.classifier.name: trained(recipe.classifier, workspace, SliceClassifier()),
        **{stage.name: trained(stage, workspace, DetectorTrainee()).detector for stage in recipe.branches},
        GRAPH_NAME: fit_graph(examples, GRAPH_NAME, workspace, recipe),
        UNET_NAME: unet_trainee.unet,
        SEEN_SHARE_NAME: unet_trainee.seen_share,
        ORIENTATION_NAME: kept_orientation or trained(recipe.orientation, workspace, OrientationNetwork()),
        FUSION_NAME: safetensors.numpy.save(fit_fusion(examples, recipe).arrays()),
        FOREST_NAME: workspace.forest_path.read_bytes(),
        LABELLER_NAME: _labeller(recipe.classifier, recipe.trunk, workspace),
    }
    report("Fitting the scorers", 1, 1)
    bundle = write_bundle(out, parts, recipe="default", simulated_lesions=True, **tuned)
    evaluation = evaluate_new_bundle(data, bundle, effort=recipe.effort, workspace=workspace, report=report)
    used = [each for each in sources if workspace.subject_path(each).exists()]
    write_model_card(evaluation, used, recipe=recipe, start=start)
    return evaluation


def _labeller(classifier: Stage, detector: Stage, workspace: Workspace) -> Labeller:
    labeller = Labeller()
    trained(classifier, workspace, labeller.classifier)
    trained(detector, workspace, labeller.trainee)
    return labeller


def _label(source: Source, *, workspace: Workspace, recipe: Recipe, round_number: int) -> None:
    """The second round has the same labeller as the first, and a U-Net that has learnt from the first."""
    if recipe.start:
        networks = LabellingNetworks.load(Bundle.open(recipe.start))
    else:
        labeller = _labeller(recipe.first_classifier, recipe.first_detector, workspace)
        networks = LabellingNetworks(labeller, trained(recipe.first_unet, workspace, UNetTrainee()).unet)
    if round_number > 1:
        networks = replace(networks, unet=trained(recipe.labelling_unet, workspace, UNetTrainee()).unet)
    workspace.label(source, networks, round_number=round_number)
