"""Fit the graph network and the fusion forest, choose their blend, and derive the thresholds."""

import zlib
from collections.abc import Sequence
from itertools import combinations
from typing import get_args

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from torch import Tensor
from torch.nn import functional

from mmga.common.errors import MmgaError
from mmga.inference.scoring.ensemble import blend
from mmga.inference.scoring.fusion import FROM_THE_IMAGE, fusion_score, jitter
from mmga.inference.scoring.random_forest import Forest
from mmga.inference.steps.graph import GraphNetwork
from mmga.training.learning.examples import Example
from mmga.training.learning.fitting import Schedule, fit
from mmga.training.learning.stages import Recipe
from mmga.training.learning.workspace import Workspace
from mmga.training.thresholds.derive import derive_thresholds, rank_auc, trace_curve
from mmga.weights.manifest import LEAST_SCORER_AUC, Scorer, ScorerCalibration

Scores = dict[Scorer, float]
_BATCH = 24
_FOLDS = 5
_SMOOTHING = 0.01
_WORTH_ADDING = 0.002
"""The rise in AUC for which a scorer joins the blend."""
_ABSTAINS = 0.01
"""The share of whole, normal glands below point A whose doubt is to count as too much."""
_FEWEST_REAL = 10
_ROWS = 6000


def fit_graph(examples: Sequence[Example], name: str, workspace: Workspace, recipe: Recipe) -> GraphNetwork:
    rng = np.random.default_rng([recipe.seed, zlib.crc32(name.encode())])
    torch.manual_seed(rng.integers(2**31))
    network = GraphNetwork()

    def loss_at(_: int) -> Tensor:
        batch = [examples[index] for index in rng.integers(len(examples), size=_BATCH)]
        logits = network([each.graph + 0.03 * torch.randn_like(each.graph) for each in batch])
        targets = torch.tensor([1 - _SMOOTHING if each.abnormal else _SMOOTHING for each in batch])
        return functional.binary_cross_entropy_with_logits(logits, targets)

    schedule = Schedule(recipe.graph_steps, 4e-3, cool_down=0.7)
    fit(network, loss_at, schedule, checkpoint=workspace.checkpoint(name), log=workspace.log(name))
    return network.eval()


def fit_fusion(examples: Sequence[Example], recipe: Recipe) -> Forest:
    """Simulated lesions say nothing about age or sex, so a forest that uses those learns from real scans alone."""
    if recipe.age_and_sex:
        examples = [each for each in examples if each.as_scanned]
        count = sum(each.abnormal for each in examples)
        if count < _FEWEST_REAL:
            raise MmgaError(f"--age-and-sex needs {_FEWEST_REAL} real lesions in each tuning fold, and one has {count}")
    if len({each.abnormal for each in examples}) < 2:
        raise _too_few()
    features = np.stack([each.fusion.numpy()[: None if recipe.age_and_sex else FROM_THE_IMAGE] for each in examples])
    copies = max(_ROWS // len(examples), 1)
    features = jitter(features.repeat(copies, axis=0), np.random.default_rng(recipe.seed))
    forest = RandomForestClassifier(
        80, min_samples_leaf=50, max_features=0.6, max_samples=0.5, random_state=recipe.seed
    )
    return Forest.of(forest.fit(features, np.repeat([each.abnormal for each in examples], copies)))


def cross_validate(examples: Sequence[Example], workspace: Workspace, recipe: Recipe) -> list[Scores]:
    """Each example's scores, from scorers that were not fitted on its patient."""
    patients = sorted({example.patient for example in examples})
    if len(patients) < 2:
        raise _too_few()
    scores: dict[int, Scores] = {}
    for fold in range(min(_FOLDS, len(patients))):
        held_out = set(patients[fold::_FOLDS])
        others = [each for each in examples if each.patient not in held_out]
        forest = fit_fusion(others, recipe)
        network = fit_graph(others, f"graph-{fold}", workspace, recipe)
        with torch.inference_mode():
            for index, each in enumerate(examples):
                if each.patient in held_out:
                    mmga = float(network([each.graph]).sigmoid())
                    fusion = fusion_score(forest, each.fusion.numpy())
                    scores[index] = {"mmga": mmga, "fusion": fusion, "forest": each.forest}
    return [scores[index] for index in range(len(examples))]


def tune(examples: Sequence[Example], scores: Sequence[Scores]) -> dict[str, object]:
    """The manifest's fields. A second opinion joins the graph network only if it is fit alone, and raises the AUC."""

    def tuning(*names: Scorer) -> ScorerCalibration:
        scans: dict[tuple[str, str], tuple[float, bool]] = {}
        for each, its_scores in zip(examples, scores, strict=True):
            score, abnormal = scans.get((each.patient, each.case), (0, False))
            side_score = blend(its_scores, dict.fromkeys(names, 1))
            scans[each.patient, each.case] = max(score, side_score), abnormal or each.abnormal
        values, truth = zip(*scans.values(), strict=True)
        if len(set(truth)) < 2:
            raise _too_few()
        thresholds = derive_thresholds(values, truth, patients=[patient for patient, _ in scans])
        curve = trace_curve(values, truth, thresholds, "simulated lesions")
        return ScorerCalibration(thresholds=thresholds, curve=curve, scan_auc=round(rank_auc(values, truth), 4))

    alone = {name: tuning(name) for name in get_args(Scorer)}
    first, *others = alone
    others = [name for name in others if alone[name].scan_auc >= LEAST_SCORER_AUC]
    blends = {(first, *more): tuning(first, *more) for count in (0, 1, 2) for more in combinations(others, count)}
    chosen = max(blends, key=lambda names: blends[names].scan_auc - _WORTH_ADDING * len(names))
    weights = dict.fromkeys(chosen, 1.0)
    best = blends[chosen]
    doubts = [
        each.entropy_ml
        for each, its_scores in zip(examples, scores, strict=True)
        if each.whole and not each.abnormal and blend(its_scores, weights) < best.thresholds.A
    ]
    return {
        "thresholds": best.thresholds,
        "curve": best.curve,
        "validation": {"scan_auc": best.scan_auc},
        "blend": weights,
        "scorers": alone,
        "most_doubt": float(np.quantile(doubts, 1 - _ABSTAINS)) if len(doubts) * _ABSTAINS >= 1 else None,
    }


def _too_few() -> MmgaError:
    return MmgaError("the detectors found too few glands in the tuning patients: train with more data or --effort")
