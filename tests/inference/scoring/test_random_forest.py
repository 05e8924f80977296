import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

from mmga.inference.scoring.random_forest import Forest


def table(rng, rows, missing=0.0):
    values = rng.normal(size=(rows, 5)).round(1)
    return np.where(rng.random(values.shape) < missing, np.nan, values)


def fit(rng, *, missing=0.0, classes=3, depth=None):
    model = RandomForestClassifier(3, max_depth=depth, random_state=0)
    return model.fit(table(rng, 80, missing), rng.integers(classes, size=80))


@settings(max_examples=30)
@given(st.integers(0, 2**31), st.sampled_from([0, 0.3]), st.integers(1, 3), st.sampled_from([1, 4, None]))
def test_a_saved_forest_predicts_as_scikit_learn_does(seed, missing, classes, depth):
    rng = np.random.default_rng(seed)
    fitted = fit(rng, missing=missing, classes=classes, depth=depth)
    forest = Forest.from_arrays(safetensors.numpy.load(safetensors.numpy.save(Forest.of(fitted).arrays())))
    unseen = table(rng, 100, missing=0.2)
    np.testing.assert_allclose(forest.predict(unseen), fitted.predict_proba(unseen), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("children", np.zeros_like),
        ("children", lambda children: children + 1),
        ("children", lambda children: children[:, :2]),
        ("children", lambda children: children.astype(np.float32)),
        ("roots", lambda roots: roots - 1),
        ("roots", lambda roots: roots + 10**6),
        ("roots", lambda roots: roots[:0]),
        ("feature", lambda feature: feature - 1),
        ("threshold", lambda threshold: threshold[1:]),
        ("shares", lambda shares: shares * np.nan),
    ],
)
def test_a_damaged_forest_is_refused(name, damage):
    arrays = Forest.of(fit(np.random.default_rng(0))).arrays()
    with pytest.raises(ValueError, match="not a forest"):
        Forest.from_arrays(arrays | {name: damage(arrays[name])})
