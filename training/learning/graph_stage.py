"""Fit the graph network and the thresholds, on the detectors' outputs for patients that they have not seen."""

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional

from mmga.conf.errors import MmgaError
from mmga.inference.coverage import check_coverage
from mmga.inference.detectors import detect
from mmga.inference.graph import GraphNetwork, node_features
from mmga.inference.networks import for_inference
from mmga.inference.runtime import Runtime
from mmga.inference.slices_of_interest import SliceClassifier, find_slices_of_interest
from mmga.inference.volume import Volume
from mmga.training.dataset import Source
from mmga.training.learning.detector_task import DetectorTrainee
from mmga.training.learning.fitting import Schedule, fit
from mmga.training.learning.stages import Recipe, trained
from mmga.training.simulation.cases import make_case
from mmga.training.thresholds import derive_thresholds
from mmga.training.workspace import Workspace
from mmga.weights.manifest import Thresholds

_BATCH = 24
_FOLDS = 5
_SMOOTHING = 0.01


@dataclass(frozen=True)
class Example:
    """One side of one case."""

    patient: str
    case: str
    features: Tensor
    abnormal: bool


@torch.inference_mode()
def collect_examples(source: Source, workspace: Workspace, recipe: Recipe) -> None:
    """Run steps 1 and 2 on one tuning volume's cases, and keep the sides on which they found a gland."""
    path, subject = workspace.examples_path(source), workspace.subject(source)
    if path.exists() or subject is None:
        return
    runtime = Runtime.choose()
    classifier = runtime.place(trained(recipe.classifier, workspace, SliceClassifier()))
    detectors = [
        for_inference(trained(each, workspace, DetectorTrainee()).detector, runtime) for each in recipe.branches
    ]
    examples = []
    for number in range(recipe.cases):
        case = make_case(subject, source.name, number, seed=recipe.seed)
        volume = Volume(case.scan.stack, threads=runtime.threads)
        slices = find_slices_of_interest(volume, classifier, runtime)
        for side, seen in detect(volume, slices, detectors, runtime).items():
            truth = case.truth[side]
            barely_shown = truth.lesion and truth.lesion_share < 0.5
            if check_coverage(seen, volume).found and not barely_shown:
                case_name = f"{source.name}/{number}"
                examples.append(Example(source.patient, case_name, node_features(seen), bool(truth.lesion)))
    torch.save([asdict(example) for example in examples], partial := path.with_suffix(".part"))
    partial.replace(path)


def read_examples(sources: Sequence[Source], workspace: Workspace) -> list[Example]:
    paths = filter(lambda path: path.exists(), map(workspace.examples_path, sources))
    return [Example(**fields) for path in paths for fields in torch.load(path, weights_only=True)]


def fit_graph(examples: Sequence[Example], name: str, workspace: Workspace, recipe: Recipe) -> GraphNetwork:
    rng = np.random.default_rng([recipe.seed, zlib.crc32(name.encode())])
    torch.manual_seed(rng.integers(2**31))
    network = GraphNetwork()

    def loss_at(_: int) -> Tensor:
        batch = [examples[index] for index in rng.integers(len(examples), size=_BATCH)]
        logits = network([each.features + 0.03 * torch.randn_like(each.features) for each in batch])
        targets = torch.tensor([1 - _SMOOTHING if each.abnormal else _SMOOTHING for each in batch])
        return functional.binary_cross_entropy_with_logits(logits, targets)

    schedule = Schedule(recipe.graph_steps, 4e-3, cool_down=0.7)
    fit(network, loss_at, schedule, checkpoint=workspace.checkpoint(name), log=workspace.log(name))
    return network.eval()


def cross_validate(examples: Sequence[Example], workspace: Workspace, recipe: Recipe) -> tuple[Thresholds, float]:
    """The thresholds and the AUC, from study scores given by graph networks that were not fitted on that patient."""
    patients = sorted({example.patient for example in examples})
    if len(patients) < 2 or len({example.abnormal for example in examples}) < 2:
        raise MmgaError("the detectors found too few glands in the tuning patients: train with more data or --effort")
    studies: dict[str, tuple[float, bool]] = {}
    for fold in range(min(_FOLDS, len(patients))):
        held_out = patients[fold::_FOLDS]
        network = fit_graph(
            [each for each in examples if each.patient not in held_out], f"graph-{fold}", workspace, recipe
        )
        with torch.inference_mode():
            for each in (each for each in examples if each.patient in held_out):
                score, abnormal = studies.get(each.case, (0, False))
                studies[each.case] = max(score, float(network([each.features]).sigmoid())), abnormal or each.abnormal
    scores, truth = zip(*studies.values(), strict=True)
    return derive_thresholds(scores, truth), float(roc_auc_score(truth, scores))
