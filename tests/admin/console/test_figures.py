from dataclasses import replace

import pytest

from mmga.admin.console.operations.figures import figures_at, summary
from mmga.weights.manifest import Curve, Estimate, HeldOut, HeldOutPoint, Thresholds

TUNING = Curve(source="simulated lesions", abnormal=9, normal=8, points=((0, 1, 0), (0.4, 0.9, 0.7), (0.6, 0.7, 0.9)))
SITE = TUNING.model_copy(update={"source": "site data"})


def about(value):
    return Estimate(value=value, low=value - 0.1, high=value + 0.1)


HELD_OUT = HeldOut(
    source="simulated lesions",
    patients=31,
    abnormal=70,
    normal=60,
    auc=about(0.8),
    points=(
        HeldOutPoint(threshold=0.4, sensitivity=about(0.7), specificity=about(0.5)),
        HeldOutPoint(threshold=0.6, sensitivity=about(0.5), specificity=about(0.7)),
    ),
)


def test_the_figures_follow_from_the_curve_and_the_prevalence():
    *values, intervals = vars(figures_at(TUNING, 0.5, prevalence=0.1)).values()
    assert (values, intervals) == (pytest.approx([0.8, 0.8, 8 / 26, 72 / 74, 26, 18, 2]), None)
    assert figures_at(TUNING, 0, 0.1).npv is None
    intervals = figures_at(HELD_OUT, 0.5, prevalence=0.1).intervals
    assert intervals["sensitivity"] == pytest.approx((0.5, 0.7))
    assert intervals["ppv"] == pytest.approx((5 / 50, 7 / 34))
    assert intervals["flags_per_100"] == pytest.approx((5 + 27, 7 + 45))


@pytest.mark.parametrize(
    ("curve", "held_out", "sensitivity", "words"),
    [
        (TUNING, HELD_OUT, 0.6, "31 test patients"),
        (TUNING, None, 0.8, "the cases that set the thresholds"),
        (SITE, HELD_OUT, 0.8, "own cases that set the thresholds"),
    ],
)
def test_only_held_out_figures_are_shown_as_held_out(console, curve, held_out, sensitivity, words):
    points = console.site.points
    changes = {"curve": curve, "held_out": held_out, "thresholds": Thresholds(A=0.5, B=0.6, C=0.4)}
    points.bundle = replace(points.bundle, manifest=points.bundle.manifest.model_copy(update=changes))
    client = console.person()
    is_held_out = "test patients" in words

    preview = client.get("/api/operating-point/preview").json()
    page = client.get("/operating-point").text
    terminal = "\n".join(summary(points.bundle.manifest, 0.5, 0.05))

    assert preview["figures"]["sensitivity"] == pytest.approx(sensitivity)
    assert preview["basis"]["held_out"] is bool(preview["figures"]["intervals"]) is is_held_out
    for text in (preview["basis"]["statement"], page, terminal):
        assert (words in text, "optimistic" in text) == (True, not is_held_out)
    assert ("50.0% to 70.0%" in page, "60% (50% to 70%)" in terminal) == (is_held_out, is_held_out)


@pytest.mark.parametrize("query", ["percent=0", "percent=99.5", "percent=", "percent=nan", "point=", "point=1.5"])
def test_a_value_that_cannot_be_used_gets_a_message_and_no_figures(console, query):
    page = console.person().get(f"/operating-point?{query}")
    assert page.status_code == 422
    assert [words in page.text for words in ("Type a ", "<dt>Sensitivity", "Apply")] == [True, False, False]


def test_a_page_that_is_out_of_date_changes_no_operating_point(console):
    ada = console.person()
    other = console.program()
    ada.post("/operating-point", data={"point": "B"})
    seen = ada.get("/api/operating-point").json()["revision"]
    assert f"/operating-point/undo?seen={seen}" in ada.get("/operating-point").text
    other.put("/api/operating-point", json={"point": "C"})

    for path in ("/operating-point/undo", "/operating-point"):
        refusal = ada.post(f"{path}?seen={seen}", data={"point": "A"})
        assert (refusal.status_code, "set by token admin" in refusal.text) == (409, True)

    now = ada.get("/api/operating-point").json()
    assert now["in_force"]["point"] == "C"
    assert ada.post(f"/api/operating-point/undo?seen={now['revision']}").json()["point"] == "B"
