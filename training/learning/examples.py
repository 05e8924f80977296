"""What the networks make of the tuning patients, whom they have not seen. The scorers are fitted to this."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import safetensors.numpy
import torch
from torch import Tensor

from mmga.inference.backend.loading import for_inference
from mmga.inference.backend.runtime import Runtime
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
    doubt: float


@torch.inference_mode()
def collect_examples(source: Source, workspace: Workspace, recipe: Recipe, cases: int) -> None:
    """Run the networks on one tuning volume's cases, and keep the sides on which they found a gland."""
    path, subject = workspace.examples_path(source), workspace.subject(source)
    if path.exists() or subject is None:
        return
    runtime = Runtime.choose()
    classifier = runtime.place(trained(recipe.classifier, workspace, SliceClassifier()))
    detectors = [
        for_inference(trained(each, workspace, DetectorTrainee()).detector, runtime) for each in recipe.branches
    ]
    unet = runtime.place(trained(recipe.unet, workspace, UNetTrainee()).unet)
    histogram_test = HistogramTest.from_arrays(safetensors.numpy.load_file(workspace.forest_path))
    examples = []
    for number, case in enumerate(cases_of(subject, source.name, cases, seed=recipe.seed)):
        stack = case.scan.stack
        volume = Volume(stack, threads=runtime.threads)
        slices = find_slices_of_interest(volume, classifier, runtime)
        coverage, detected_glands = find_glands(detect(volume, slices, detectors, runtime), volume, unet, runtime)
        for side, detected_gland in detected_glands.items():
            truth, seen, segmentation = case.truth[side], detected_gland.detections, detected_gland.segmentation
            if truth.lesion and truth.lesion_share < 0.5:
                continue
            example = Example(
                patient=source.patient,
                case=f"{source.name}/{number}",
                as_scanned=case.as_scanned,
                abnormal=bool(truth.lesion),
                graph=node_features(seen),
                fusion=torch.from_numpy(fusion_features(segmentation, stack)),
                forest=histogram_test.score(seen),
                whole=coverage[side].reason is None,
                doubt=segmentation.entropy_ml,
            )
            examples.append(asdict(example))
    torch.save(examples, partial := path.with_suffix(".part"))
    partial.replace(path)


def read_examples(sources: Sequence[Source], workspace: Workspace) -> list[Example]:
    paths = filter(lambda path: path.exists(), map(workspace.examples_path, sources))
    return [Example(**fields) for path in paths for fields in torch.load(path, weights_only=True)]
