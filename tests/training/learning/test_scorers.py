import numpy as np
import pytest
import torch

from mmga.common.errors import MmgaError
from mmga.inference.scoring.fusion import FROM_THE_IMAGE, fusion_score
from mmga.training.data.subject import Subject
from mmga.training.learning.background import Background, BackgroundBoxes
from mmga.training.learning.examples import Example
from mmga.training.learning.scorers import fit_fusion, tune
from mmga.training.learning.specimens import SpecimenPool
from mmga.training.learning.stages import Recipe
from mmga.weights.manifest import Manifest
from support.scans import phantom

ABNORMAL = np.arange(800) % 2 == 1


def examples(*, as_scanned=False):
    """The image says nothing, and every patient over 60 has a lesion."""
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.normal(size=(800, FROM_THE_IMAGE)), 50 + 20 * ABNORMAL, np.full(800, np.nan)])
    return [
        Example("p", str(i), as_scanned, bool(abnormal), torch.zeros(0), torch.from_numpy(features[i]), 0.5, True, i)
        for i, abnormal in enumerate(ABNORMAL)
    ]


@pytest.mark.parametrize(("fusion_knows", "blend"), [(0, ["mmga"]), (1.05, ["mmga"]), (2, ["mmga", "fusion"])])
def test_a_second_opinion_joins_the_blend_only_if_it_is_fit_alone_and_raises_the_auc(fusion_knows, blend):
    logits = np.random.default_rng(1).normal(size=(800, 3)) + np.outer(ABNORMAL - 0.5, [2, fusion_knows, 0])
    scores = [dict(zip(("mmga", "fusion", "forest"), row, strict=True)) for row in 1 / (1 + np.exp(-logits))]
    fields = tune(examples(), scores)
    manifest = Manifest(format_version=2, recipe="default", simulated_lesions=True, sha256={}, **fields)
    assert list(manifest.blend) == blend
    assert manifest.scorers["forest"].scan_auc == pytest.approx(0.5, abs=0.05)
    assert manifest.most_doubt == pytest.approx(792, abs=8)
    assert manifest.thresholds.A in [threshold for threshold, _, _ in manifest.curve.points]


def test_age_is_used_only_when_asked_for_and_only_from_real_scans():
    young, old = (np.array([*np.zeros(FROM_THE_IMAGE), age, np.nan]) for age in (50, 70))
    blind, aware = (fit_fusion(examples(as_scanned=True)[:100], Recipe(age_and_sex=it)) for it in (False, True))
    assert fusion_score(blind, young) == fusion_score(blind, old)
    assert fusion_score(aware, young) + 0.3 < fusion_score(aware, old)
    with pytest.raises(MmgaError, match="needs 10 real lesions"):
        fit_fusion(examples(), Recipe(age_and_sex=True))


def test_background_boxes():
    def draws(method):
        boxes = BackgroundBoxes(method, np.random.default_rng(0))
        boxes.note_lesion((0.31, 0.41, 0.11, 0.21))
        boxes.note_lesion((0.71, 0.41, 0.11, 0.05))
        return np.array([boxes.draw() for _ in range(200)])

    assert (draws(Background.M1) == (0.5, 0.5, 0.9, 0.9)).all()
    anywhere = draws(Background.M2)
    assert (np.abs(anywhere[:, :2] - 0.5) + anywhere[:, 2:] / 2 <= 0.5).all()
    assert np.ptp(anywhere[:, :2], axis=0).min() > 0.8
    bins = {tuple(row) for row in (draws(Background.M3) * 50).astype(int)}
    assert bins == {(x, 20, 5, height) for x in (15, 35) for height in (10, 2)}


def test_a_pool_holds_only_some_of_many_patients_and_comes_round_to_the_others():
    subject, loaded = Subject.prepare(phantom(), organs_known=True).coarse(), []
    pool = SpecimenPool(
        [lambda i=i: loaded.append(i) or subject for i in range(52)], [subject], np.random.default_rng(0)
    )
    assert len(loaded) == 48
    for step in range(50):
        pool.refresh(lesion_rate=0, reach_mm=(70, 50, 40), every=1, step=step, grafts=False)
    assert len(set(loaded)) == 52
