"""Rules that choose what is analysed."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmga.conf.rules import Rule
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.tables import AnalysisRow, StudyRow
from mmga.scp.operations.status import read_audit
from mmga.scp.policy.routing_rules import age_in_days, skipping_rule
from support.node_peers import text_of
from support.node_toy import scan

PRIORS = {"name": "priors", "action": "skip", "sender": "archive*", "older_than_days": 30}
SPINE = {"name": "spine", "action": "analyse", "header": {"StudyDescription": ["ct\u00a0spine*", "L[1]"]}}
REST = {"name": "rest", "action": "skip"}


@pytest.mark.parametrize(
    ("description", "skipped"),
    [(["CT  Spine"], False), (["l[1]"], False), (["L1"], True), (["Chest"], True), ([], False)],
)
def test_the_first_rule_decides_and_a_missing_value_is_analysed(description, skipped):
    rules = [Rule(**SPINE), Rule(**REST)]
    assert bool(skipping_rule(rules, sender="CT", age_days=0, values={"StudyDescription": description})) == skipped


@given(st.text(min_size=1).filter(str.strip))
def test_only_the_empty_pattern_skips_a_blank(pattern):
    def skips(patterns):
        rule = Rule(name="x", action="skip", header={"StationName": patterns})
        return bool(skipping_rule([rule], sender="CT", age_days=None, values={"StationName": ()}))

    assert (skips([pattern]), skips([pattern, ""])) == (False, True)


@pytest.mark.parametrize("text", ["", "2020", "20201301", "19000101", "00010101", "2020-W01", "29990101"])
def test_a_date_that_makes_no_sense_gives_no_age(text):
    assert age_in_days(text, on=date(2027, 1, 15)) is None


def test_a_prefetched_prior_is_skipped_by_name_until_another_sends_it(idle_rig, pacs):
    rig, old = idle_rig.start(rules=[PRIORS]), scan(left=20, StudyDate="20200101")
    rig.store(old + scan(2, StudyDate="20270114") + scan(3), calling="ARCHIVE1")
    rig.advance(0)
    rig.advance(1)
    assert {report.PatientID for report in pacs.reports} == {"SECRET-2", "SECRET-3"}
    assert [it["detail"][:21] for it in read_audit(rig.settings) if "rule" in it["action"]] == ["'priors': 8 instances"]
    with open_transaction(rig.settings) as tx:
        assert (tx.get(StudyRow, 1).verdict, "'priors'" in tx.get(AnalysisRow, 1).reason) == ("skipped", True)
    rig.send(old, then_s=1)
    assert "Possible left" in text_of(pacs.reports[-1])


def test_a_rule_leaves_out_one_series(idle_rig, pacs):
    rig = idle_rig.start(rules=[{"name": "thick", "action": "skip", "header": {"slice thickness": 5}}])
    rig.send(scan(left=20, SliceThickness="5.00") + scan(series=2, right=15), then_s=1)
    assert ("Possible right" in text_of(*pacs.reports), "Possible left" in text_of(*pacs.reports)) == (True, False)
