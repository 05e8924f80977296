"""Fit the DGCNN, on the detectors' boxes for patients that they have not seen."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mmga.common.errors import MmgaError
from mmga.common.files import write_then_rename
from mmga.inference.backend.loading import for_inference
from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.volume import Volume
from mmga.inference.paper.detectors import build_yolov3, detect_boxes
from mmga.inference.paper.graph import NEIGHBOURS, Dgcnn, node_features
from mmga.inference.paper.method import DGCNN_NAME, VGG_NAME, YOLO_NAMES
from mmga.inference.paper.slices_of_interest import Vgg16, select_slices
from mmga.training.data.dataset import Source
from mmga.training.learning.fitting import fit
from mmga.training.learning.workspace import Workspace
from mmga.training.paper.recipe import PaperRecipe
from mmga.training.paper.stages import trained
from mmga.training.simulation.cases import Case, cases_of

_BATCH = 16
_FOLDS = 5


@dataclass(frozen=True)
class ScanGraph:
    """The graph network's input for one scan, with its label."""

    patient: str
    features: Tensor
    abnormal: bool


def label_of(case: Case) -> bool | None:
    """Tell whether the case is abnormal. None if it has lesions, but shows less than half of each."""
    shares = [truth.lesion_share for truth in case.truth.values() if truth.lesion]
    return None if shares and max(shares) < 0.5 else bool(shares)


def collect_examples(source: Source, *, workspace: Workspace, recipe: PaperRecipe, cases: int) -> None:
    """Simulate one tuning volume's cases and keep their graphs, unless the workspace has them."""
    if workspace.examples_path(source).exists():
        return
    subject = workspace.subject(source)
    if subject:
        keep_examples(cases_of(subject, source.name, cases, seed=recipe.seed), source, workspace, tuple(YOLO_NAMES))


def keep_examples(cases: Iterable[Case], source: Source, workspace: Workspace, yolo_names: tuple[str, ...]) -> None:
    """Run steps 1 and 2 on one tuning volume's cases, and keep those in which VGG-16 kept any slice."""
    path = workspace.examples_path(source)
    classifier, detectors, runtime = _networks(workspace, yolo_names)
    examples = []
    for case in cases:
        abnormal = label_of(case)
        if abnormal is not None:
            volume = Volume(case.scan.stack, threads=runtime.threads)
            boxes = detect_boxes(volume, select_slices(volume, classifier, runtime), detectors, runtime)
            if len(boxes):
                examples.append(ScanGraph(source.patient, node_features(boxes), abnormal))
    with write_then_rename(path) as temporary:
        torch.save([asdict(example) for example in examples], temporary)


@cache
def _networks(workspace: Workspace, yolo_names: tuple[str, ...]) -> tuple[Vgg16, list[nn.Module], Runtime]:
    runtime = workspace.runtime()
    blank = build_yolov3()
    detectors = [for_inference(trained(deepcopy(blank), name, workspace), runtime) for name in yolo_names]
    return runtime.place(trained(Vgg16(), VGG_NAME, workspace)), detectors, runtime


def read_examples(sources: Sequence[Source], workspace: Workspace) -> list[ScanGraph]:
    """Give the graphs that were kept for these volumes."""
    examples = []
    for source in sources:
        path = workspace.examples_path(source)
        if path.exists():
            examples += [ScanGraph(**fields) for fields in torch.load(path, weights_only=True)]
    return examples


def fit_graph(examples: Sequence[ScanGraph], name: str, workspace: Workspace, recipe: PaperRecipe) -> Dgcnn:
    """Give a DGCNN fitted on the examples. ``name`` names its checkpoint and its log."""
    torch.manual_seed(recipe.seed)
    network = Dgcnn()
    graphs = [without_long_gaps(example.features) for example in examples]

    def loss_at(step: int) -> Tensor:
        rng = recipe.rng(name, step)
        torch.manual_seed(rng.integers(2**31))  # for the dropout
        batch = rng.integers(len(examples), size=_BATCH)
        logits = network([graphs[index] for index in batch])
        targets = logits.new_tensor([examples[index].abnormal for index in batch])
        return functional.binary_cross_entropy_with_logits(logits, targets)

    fit(network, loss_at, recipe.graph_schedule, checkpoint=workspace.checkpoint(name), log=workspace.log(name))
    return network.eval()


def without_long_gaps(features: Tensor) -> Tensor:
    """Leave out most slices that have no box and adjoin none.

    Their nodes are all alike, and enough stay to fill any node's neighbours, so a fitted network gives the same score.
    Without them it learns faster, and they do not swamp the statistics of its batch norms.
    """
    boxed = (features >= 0).flatten(1).any(dim=1)
    near = functional.max_pool1d(boxed[None].float(), 3, stride=1, padding=1)[0] > 0
    return features[near | ((~near).cumsum(dim=0) * features.shape[1] < NEIGHBOURS + features.shape[1])]


def held_out_scores(examples: Sequence[ScanGraph], workspace: Workspace, recipe: PaperRecipe) -> list[float]:
    """Give each example's score, from a network that was not fitted on its patient.

    Raises :class:`MmgaError` if the examples lack a second patient or a second label.
    """
    patients, patient_of = np.unique([example.patient for example in examples], return_inverse=True)
    if len(patients) < 2 or len({example.abnormal for example in examples}) < 2:
        raise MmgaError("VGG-16 kept slices in too few of the tuning cases: train with more data or --effort")
    folds = (patient_of % _FOLDS).tolist()
    networks = {}
    for fold in sorted(set(folds)):
        others = [example for example, own in zip(examples, folds, strict=True) if own != fold]
        networks[fold] = fit_graph(others, f"{DGCNN_NAME}-{fold}", workspace, recipe)
    with torch.inference_mode():
        return [
            float(networks[fold]([example.features]).sigmoid()) for example, fold in zip(examples, folds, strict=True)
        ]
