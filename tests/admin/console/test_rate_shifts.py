"""Health warns of a real shift in a scanner's rates, and keeps quiet otherwise."""

import random

import pytest
from scipy.stats import fisher_exact
from sqlalchemy import update

from mmga.admin.console.operations.rate_shifts import Arrival, find_shifts, fisher_test, read_shifts
from mmga.scp.ledger.tables import AnalysisRow, StudyRow
from mmga.scp.policy.timing import DAY_S
from support.console import fill


def arrivals(rng, *, days, a_day, flagged):
    """Newest first. ``flagged(day)`` is the true rate, which also drifts by 15% of itself from week to week."""
    drift = [rng.lognormvariate(0, 0.15) for _ in range(days // 7 + 1)]
    found = []
    for number in range(days * a_day):
        day = number / a_day
        rates = [flagged(day) * drift[int(day // 7)], 0.15 * drift[-1 - int(day // 7)]]
        (verdict,) = rng.choices(["flagged", "not_assessed", "not_flagged"], [*rates, 1 - sum(rates)])
        found.append(Arrival(day * DAY_S, number, verdict))
    return found[::-1]


def warns(scanner, *, day, a_day):
    arrived = scanner[len(scanner) - day * a_day :][: 120 * a_day]
    return bool(find_shifts({"CT": arrived}, now=day * DAY_S))


def test_a_steady_scanner_seldom_warns_in_a_year_and_a_tripled_rate_soon_does():
    rng = random.Random(20)
    steady = [arrivals(rng, days=365, a_day=10, flagged=lambda day: 0.08) for _ in range(20)]
    tripled = [arrivals(rng, days=148, a_day=10, flagged=lambda day: 0.08 if day < 120 else 0.24) for _ in range(20)]

    false_alarms = sum(any(warns(each, day=day, a_day=10) for day in range(7, 366, 2)) for each in steady)
    found = sum(any(warns(each, day=day, a_day=10) for day in range(121, 149)) for each in tripled)

    assert (false_alarms <= 1, found >= 18) == (True, True), (false_alarms, found)


def test_one_patient_with_many_studies_is_no_shift():
    before = arrivals(random.Random(1), days=100, a_day=10, flagged=lambda day: 0.08)

    def shifts(patients):
        flags = [Arrival(100 * DAY_S, patient, "flagged") for patient in patients]
        return find_shifts({"CT": flags + before}, now=100 * DAY_S)

    assert (len(shifts(["one"] * 40)), len(shifts(range(-40, 0)))) == (0, 1)


@pytest.mark.parametrize("counts", [(0, 5, 3, 400), (30, 70, 80, 900), (2, 300, 90, 1000), (5, 5, 9, 9)])
def test_the_exact_test_agrees_with_scipy(counts):
    table = [[counts[0], counts[1] - counts[0]], [counts[2], counts[3] - counts[2]]]
    tail = min(fisher_exact(table, side).pvalue for side in ("less", "greater"))

    assert fisher_test(*counts) == pytest.approx(min(2 * tail, 1), rel=1e-6)


def test_health_names_the_scanner_but_neither_a_dismissal_nor_a_new_threshold_is_a_shift(console):
    def change(table, where, **values):
        with console.site.writing.begin() as tx:
            tx.execute(update(table).where(where).values(**values))
            return [(shift.scanner, shift.verdict) for shift in read_shifts(tx)]

    fill(console.site, 1200, apart_s=DAY_S / 30)
    last_week_on_ct1 = (AnalysisRow.id > 1000) & (AnalysisRow.id % 3 == 0)
    assert change(StudyRow, StudyRow.id < 1000, verdict="not_flagged") == []
    assert ("CT1", "not_assessed") in change(AnalysisRow, last_week_on_ct1, verdict="not_assessed")
    person = console.person()
    assert {shift["scanner"] for shift in person.get("/api/health").json()["shifts"]} == {"CT1"}
    assert "The not-assessed rate of <bdi>CT1</bdi> has risen" in person.get("/health").text
    assert change(AnalysisRow, last_week_on_ct1, threshold=0.9) == []
