"""The forest and histogram test, and the same on true masks: ``python benchmarks/methods/forest.py DATA WORK``."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
from figures import arguments, auc_of, gain, with_interval
from scans import KeptScan, tuning_scans

from mmga.inference.data.geometry import Mask
from mmga.inference.scoring.box_features import Region, searched, to_voxels
from mmga.inference.scoring.histogram import Gaussians, HistogramTest, fit_gaussian, kl_distance
from mmga.training.data.dataset import find_sources
from mmga.training.learning.histogram_stage import mix_curves
from mmga.training.learning.stages import Recipe, run_forest_stage

_TRIALS = 500


@dataclass(frozen=True)
class Outline:
    found: float
    """The share of the true voxels that it holds."""
    dice: float
    curve: Gaussians
    voxels: int


@dataclass(frozen=True)
class Gland:
    patient: str
    enhanced: bool
    abnormal: bool
    score: float
    outlines: dict[str, Outline]


def measure(scans: Iterable[KeptScan], test: HistogramTest) -> Iterator[Gland]:
    """Give the whole glands of the scans whose contrast is known."""
    forest = test.voxel_forest
    for scan in scans:
        for side, kept in scan.sides.items():
            own = scan.levels_of(side)
            if scan.enhanced is None or not (kept.whole and kept.gland[own].any()):
                continue
            z_mm = scan.z_mm[own]
            height_mm = z_mm - np.average(z_mm, weights=scan.slices.probability_at(side, z_mm) + 1e-9)
            hu = to_voxels(scan.hu[own].astype(np.float32))
            truth = to_voxels(kept.gland[own].astype(np.float32)) >= 0.5
            votes = np.zeros_like(hu)
            votes[searched(side)] = forest.votes(Region(hu, side, height_mm), side)
            masks = {
                "true": truth,
                "forest": forest.gland(votes),
                "majority": replace(forest, least_vote=0.5).gland(votes),
            }
            outlines = {
                name: Outline(
                    mask[truth].mean(), _dice(mask, truth), fit_gaussian(hu[mask] if mask.any() else hu), mask.sum()
                )
                for name, mask in masks.items()
            }
            yield Gland(scan.patient, scan.enhanced, kept.abnormal, test.score_outline(hu, masks["forest"]), outlines)


def report(glands: Sequence[Gland]) -> None:
    for title, group in (("all", glands), ("normal", [each for each in glands if not each.abnormal])):
        for name in ("forest", "majority"):
            found, dice = np.mean([(each.outlines[name].found, each.outlines[name].dice) for each in group], axis=0)
            print(f"{len(group)} glands ({title}), {name}: finds {found:.3f} of the voxels, Dice {dice:.3f}")
    for enhanced in (True, False):
        group = [each for each in glands if each.enhanced is enhanced]
        patients = [each.patient for each in group]
        abnormal = [each.abnormal for each in group]
        served = auc_of(abnormal, [each.score for each in group])
        ceiling = auc_of(abnormal, _scores_on_true_masks(group))
        print(f"contrast {enhanced}: {len(group)} glands, {sum(abnormal)} abnormal")
        for title, statistic in (
            ("AUC", served),
            ("on true masks", ceiling),
            ("difference", gain(served, ceiling)),
            ("true volume alone", auc_of(abnormal, [each.outlines["true"].voxels for each in group])),
        ):
            print(f"  {title}: {with_interval(statistic, patients)}")
    for name in ("forest", "true"):
        trials = _as_in_the_paper([each for each in glands if each.enhanced], name)
        reached = (trials >= (0.8, 0.9)).all(axis=1).mean()
        print(
            f"paper's setting, {name}: sensitivity, specificity {trials.mean(axis=0).round(2)}, reached {reached:.3f}"
        )


def _dice(mask: Mask, truth: Mask) -> float:
    return float(2 * (mask & truth).sum() / (mask.sum() + truth.sum()))


def _score(curve: Gaussians, references: Sequence[Gaussians]) -> float:
    from_normal, from_abnormal = kl_distance(curve, references)
    return float(from_normal - from_abnormal)


def _scores_on_true_masks(glands: Sequence[Gland]) -> list[float]:
    """The curves come from these very masks, which can only flatter the ceiling."""
    curves = np.array([each.outlines["true"].curve for each in glands])
    abnormal = np.array([each.abnormal for each in glands])
    references = [curves[~abnormal].mean(axis=0), curves[abnormal].mean(axis=0)]
    return [_score(curve, references) for curve in curves]


def _as_in_the_paper(glands: Sequence[Gland], outline: str) -> np.ndarray:
    """Curves from 5 normal and 5 abnormal true masks. Then the nearer curve judges 10 and 10 of other patients."""
    rng = np.random.default_rng(0)
    patients = sorted({each.patient for each in glands})

    def draw(among: Sequence[str], abnormal: bool, count: int) -> list[Gland]:
        pool = [each for each in glands if each.patient in among and each.abnormal is abnormal]
        return [pool[index] for index in rng.integers(len(pool), size=count)]

    trials = []
    for _ in range(_TRIALS):
        learning, unseen = (part.tolist() for part in np.array_split(rng.permutation(patients), 2))
        references = [
            mix_curves([it.outlines["true"].curve for it in draw(learning, kind, 5)]) for kind in (False, True)
        ]
        trials.append(
            [
                np.mean([(_score(it.outlines[outline].curve, references) > 0) == kind for it in draw(unseen, kind, 10)])
                for kind in (True, False)
            ]
        )
    return np.array(trials)


if __name__ == "__main__":
    data, workspace = arguments()
    run_forest_stage(find_sources(data), workspace, Recipe())
    fitted = HistogramTest.from_arrays(safetensors.numpy.load_file(workspace.forest_path))
    report(list(measure(tuning_scans(data, workspace), fitted)))
