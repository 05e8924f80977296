import pytest

from mmga.inference.data.measurements import Contrast, Density, Measurement
from mmga.inference.measuring.density import Core
from mmga.inference.measuring.guideline import BENIGN, CATEGORIES, suggest


def suggested(long_mm=25, short_mm=15, *, hu=30, error_hu=1, fat=0, age=60):
    core = None if hu is None else Core(Density(hu, 10, fat), error_hu, uniform=not fat)
    return suggest(Measurement(long_mm, short_mm, 1, (), (), core and core.density), core, Contrast.UNENHANCED, age)


@pytest.mark.parametrize(
    ("criteria", "category"),
    [
        ({"long_mm": 14, "short_mm": 9.4}, "under-1-cm"),
        ({"long_mm": 10, "short_mm": 9.6}, "1-to-2-cm"),
        ({"long_mm": 20.4}, "1-to-2-cm"),
        ({"long_mm": 20.6}, "2-to-4-cm"),
        ({"long_mm": 39.4}, "2-to-4-cm"),
        ({"long_mm": 39.6, "short_mm": 9}, "4-cm-or-more"),
        ({"hu": None}, "2-to-4-cm"),
        ({"hu": 9}, "benign-low-hu"),
        ({"hu": 9, "error_hu": 1.5}, "2-to-4-cm"),
        ({"long_mm": 60, "hu": -50, "fat": 0.7}, "benign-fat"),
        ({"hu": -5, "fat": 0.3}, "2-to-4-cm"),
        ({"hu": 25, "fat": 0.6}, "2-to-4-cm"),
    ],
    ids=str,
)
def test_the_table(criteria, category):
    assert suggested(**criteria).category == category


def test_no_suggestion_for_a_child_and_a_condition_for_an_unknown_age():
    assert suggested(age=17.9) is None
    assert "age is unknown" in suggested(age=None).text
    assert "age is unknown" not in suggested(age=18).text


def test_only_the_benign_rows_use_the_word_and_keys_fit_a_code_value():
    assert {each.key for each in CATEGORIES if "benign" in each.text.lower()} == BENIGN
    assert max(len(each.key) for each in CATEGORIES) <= 16
