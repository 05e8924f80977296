"""What the networks make of the tuning patients, whom they have not seen. The scorers are fitted to this."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import safetensors.numpy
import torch
from torch import Tensor

from mmga.common.files import write_then_rename
from mmga.inference.backend.loading import for_inference
from mmga.inference.coverage.glands import find_glands
from mmga.inference.data.volume import Volume
from mmga.inference.scoring.fusion import fusion_features
from mmga.inference.scoring.histogram import HistogramTest
from mmga.inference.steps.detectors import detect
from mmga.inference.steps.graph import node_features
from mmga.inference.steps.slices_of_interest import SliceClassifier, find_slices_of_interest
from mmga.training.data.dataset import Source
from mmga.training.learning.detector_task import DetectorTrainee
from mmga.training.learning.stages import Recipe, trained
from mmga.training.learning.unet_task import UNetTrainee
from mmga.training.learning.workspace import Workspace
from mmga.training.simulation.cases import cases_of


@dataclass(frozen=True)
class Example:
    """One side of one case."""

    patient: str
    case: str
    as_scanned: bool
    abnormal: bool
    graph: Tensor
    fusion: Tensor
    """Those two scorers' features."""
    forest: float
    """That scorer's score: it is fitted elsewhere."""
    whole: bool
    entropy_ml: float


@torch.inference_mode()
def collect_examples(source: Source, workspace: Workspace, recipe: Recipe, cases: int) -> None:
    """Run the networks on one tuning volume's cases, and keep the sides on which they found a gland."""
    path = workspace.examples_path(source)
    subject = workspace.subject(source)
    if path.exists() or subject is None:
        return
    runtime = workspace.runtime()
    classifier = runtime.place(trained(recipe.classifier, workspace, SliceClassifier()))
    detectors = [
        for_inference(trained(each, workspace, DetectorTrainee()).detector, runtime) for each in recipe.branches
    ]
    trainee = trained(recipe.last_unet, workspace, UNetTrainee())
    unet = runtime.place(trainee.unet)
    histogram_test = HistogramTest.from_arrays(safetensors.numpy.load_file(workspace.forest_path))
    examples = []
    for number, case in enumerate(cases_of(subject, source.name, cases, seed=recipe.seed)):
        stack = case.scan.stack
        volume = Volume(stack, threads=runtime.threads)
        slices = find_slices_of_interest(volume, classifier, runtime)
        detections = detect(volume, slices, detectors, runtime)
        coverage, glands = find_glands(detections, volume, unet, trainee.seen_share, runtime)
        for side, gland in glands.items():
            truth = case.truth[side]
            if truth.lesion and truth.lesion_share < 0.5:
                continue
            example = Example(
                patient=source.patient,
                case=f"{source.name}/{number}",
                as_scanned=case.as_scanned,
                abnormal=bool(truth.lesion),
                graph=node_features(gland.detections),
                fusion=torch.from_numpy(fusion_features(gland.segmentation, stack)),
                forest=histogram_test.score(gland.detections),
                whole=coverage[side].reason is None,
                entropy_ml=gland.segmentation.entropy_ml,
            )
            examples.append(asdict(example))
    with write_then_rename(path) as temporary:
        torch.save(examples, temporary)


def read_examples(sources: Sequence[Source], workspace: Workspace) -> list[Example]:
    paths = filter(lambda path: path.exists(), map(workspace.examples_path, sources))
    return [Example(**fields) for path in paths for fields in torch.load(path, weights_only=True)]
