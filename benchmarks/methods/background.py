"""Background boxes M1 to M3 against none: ``python benchmarks/methods/background.py DATA WORK``.

Each detector is a branch from the run's trunk. Those without background boxes are the run's own.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from figures import arguments, auc_of, gain, with_interval
from scans import KeptScan, tuning_scans

from mmga.inference.backend.loading import for_inference
from mmga.inference.data.findings import Side
from mmga.inference.data.grid import window
from mmga.inference.data.smoothing import moving_average
from mmga.inference.steps.detectors import CLASSES, _best, with_positions
from mmga.training.data.dataset import find_masks, find_sources
from mmga.training.learning.background import Background
from mmga.training.learning.detector_task import DetectorTrainee
from mmga.training.learning.stages import Recipe, run_stage, trained
from mmga.training.learning.workspace import Workspace

SEEDS = 3


def side_scores(
    option: Background, seed: int, scans: Sequence[KeptScan], data: Path, workspace: Workspace
) -> list[float]:
    """Train one detector. A side's score is its best mean confidence in a lesion over three levels."""
    recipe = Recipe(background=option)
    stage = recipe.branches[seed]
    if option is not Background.NONE:
        stage = replace(stage, name=f"{stage.name}-{option}")
    run_stage(stage, find_sources(data), find_masks(data), workspace, recipe)
    runtime = workspace.runtime()
    detector = for_inference(trained(stage, workspace, DetectorTrainee()).detector, runtime)
    scores = []
    for scan in scans:
        levels = torch.from_numpy(window(scan.hu.astype(np.float32))).to(runtime.device, runtime.dtype)
        images = with_positions(levels[torch.from_numpy(scan.grid.neighbours(len(levels)))])
        confidence = _best(detector, images)[..., 0].cpu().double().numpy()
        for side in Side:
            evidence = confidence[:, CLASSES.index((side, "lesion"))] * scan.slices.probability_at(side, scan.z_mm)
            scores.append(float(moving_average(evidence, 3).max()))
    return scores


def report(scores: dict[Background, list[list[float]]], scans: Sequence[KeptScan]) -> None:
    """The intervals resample the patients. Each seed's AUC shows the spread that they leave out."""
    patients = [scan.patient for scan in scans for _ in Side]
    abnormal = [scan.sides[side].abnormal for scan in scans for side in Side]
    for option, rows in scores.items():
        auc = auc_of(abnormal, rows)
        seeds = [round(auc_of(abnormal, row)(np.ones(len(row))), 3) for row in rows]
        over = with_interval(gain(auc, auc_of(abnormal, scores[Background.NONE])), patients)
        print(f"{option}: gland AUC {with_interval(auc, patients)}, by seed {seeds}, over none {over}")


if __name__ == "__main__":
    folder, work = arguments()
    kept = [scan for scan in tuning_scans(folder, work) if scan.whole]
    report({it: [side_scores(it, seed, kept, folder, work) for seed in range(SEEDS)] for it in Background}, kept)
