"""The embedding-fusion scorer: a 3D CNN's embedding, with volumes, age and sex, feeds a random forest."""

import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.study import Stack
from mmga.inference.scoring.random_forest import Forest
from mmga.inference.segmentation.roi import RoiSegmentation
from mmga.inference.segmentation.unet import EMBEDDING

FUSION_NAME = "fusion"
FROM_THE_IMAGE = EMBEDDING + 4
"""Age and sex come after these features. A forest fitted on these alone never reads them."""
_VOLUMES = slice(EMBEDDING + 1, EMBEDDING + 3)


def fusion_features(segmentation: RoiSegmentation, stack: Stack) -> NDArray[np.float64]:
    """Give the forest's features for one gland. What is not known is NaN."""
    lesion = segmentation.lesion.mean(axis=0)
    volumes_ml = segmentation.gland_ml, np.square(lesion).sum() * segmentation.roi.voxel_ml
    male = None if stack.sex is None else stack.sex == "M"
    person = stack.age_years, male
    return np.array([*segmentation.embedding, segmentation.logit, *volumes_ml, segmentation.peak, *person], np.float64)


def jitter(features: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    """Rows to fit on. Without noise, a forest knows each of a few patients by the embedding and the gland's volume."""
    noise = np.zeros_like(features)
    deviations = [1.8] * EMBEDDING + [2, 1.8, 0.6, 0.4]
    noise[:, :FROM_THE_IMAGE] = rng.normal(0, deviations, (len(noise), FROM_THE_IMAGE))
    noise[:, _VOLUMES] = features[:, _VOLUMES] * np.expm1(noise[:, _VOLUMES])
    return features + noise


def fusion_score(forest: Forest, features: NDArray[np.float64]) -> float:
    """Give the forest's probability of a lesion, or NaN if a feature from the image is no number."""
    if not np.isfinite(features[:FROM_THE_IMAGE]).all():
        return np.nan
    return float(forest.predict(features[None])[0, 1])
