"""What the networks make of the tuning patients, whom they have not seen. The scorers are fitted to this."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import safetensors.numpy
import torch
from torch import Tensor

from mmga.inference.detectors import detect
from mmga.inference.graph import node_features
from mmga.inference.networks import for_inference
from mmga.inference.opinions.fusion import fusion_features
from mmga.inference.opinions.histogram import HistogramTest
from mmga.inference.runtime import Runtime
from mmga.inference.sighting import sight_glands
from mmga.inference.slices_of_interest import SliceClassifier, find_slices_of_interest
from mmga.inference.volume import Volume
from mmga.training.dataset import Source
from mmga.training.learning.detector_task import DetectorTrainee
from mmga.training.learning.stages import Recipe, trained
from mmga.training.learning.unet_task import UNetTrainee
from mmga.training.simulation.cases import cases_of
from mmga.training.workspace import Workspace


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
        coverage, sightings = sight_glands(detect(volume, slices, detectors, runtime), volume, unet, runtime)
        for side, sighting in sightings.items():
            truth, seen, close_up = case.truth[side], sighting.seen, sighting.close_up
            assert close_up is not None
            if truth.lesion and truth.lesion_share < 0.5:
                continue
            example = Example(
                patient=source.patient,
                case=f"{source.name}/{number}",
                as_scanned=case.as_scanned,
                abnormal=bool(truth.lesion),
                graph=node_features(seen),
                fusion=torch.from_numpy(fusion_features(close_up, stack)),
                forest=histogram_test.score(seen),
                whole=coverage[side].reason is None,
                doubt=close_up.doubt,
            )
            examples.append(asdict(example))
    torch.save(examples, partial := path.with_suffix(".part"))
    partial.replace(path)


def read_examples(sources: Sequence[Source], workspace: Workspace) -> list[Example]:
    paths = filter(lambda path: path.exists(), map(workspace.examples_path, sources))
    return [Example(**fields) for path in paths for fields in torch.load(path, weights_only=True)]
