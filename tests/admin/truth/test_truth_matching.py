import pytest

from mmga.admin.truth.matching import match_rows
from mmga.admin.truth.table import TruthRow, TruthTable, parse_truth
from mmga.scp.ledger.scores import Entry
from mmga.scp.ledger.tables import StudyState

ACCESSIONS = ["A0", "00123", "123", "0456", "123456789012", "1234567890123456", "TWO", "TWO", ""]
STUDIES = [Entry(n, f"1.{n}", accession, StudyState.REPORTED) for n, accession in enumerate(ACCESSIONS)]
STUDIES += [Entry(n, "2.1", "SAME", StudyState.REPORTED) for n in (20, 21)]


def match(*rows):
    table = TruthTable([TruthRow(number, *row) for number, row in enumerate(rows, 2)], {})
    matched, left_out = match_rows(table, STUDIES)
    return [study.id for study in matched], left_out


@pytest.mark.parametrize(
    ("uid", "accession", "study"),
    [("", "00123", 1), ("1.8", "", 8), ("1.7", "TWO", 7), ("1.3", "456", 3), ("1.4", "1.23E+11", 4)],
)
def test_a_match(uid, accession, study):
    assert match((uid, accession, True)) == ([study], {})


@pytest.mark.parametrize(
    ("uid", "accession", "cause"),
    [
        ("", "456", "leading zeros"),
        ("", "123", "leading zeros"),
        ("", "1234567890123450", "last digits"),
        ("", "1.23E+11", "rounded"),
        ("", "1,23457E+11", "rounded"),
        ("", "123,456,789,012", "thousands"),
        ("", "a0", "case"),
        ("", "A0\ufffd", "not UTF-8"),
        ("", "TWO", "several studies"),
        ("", "SAME", "several studies or patients"),
        ("", "", "no study"),
        ("2.1", "", "several patients"),
        ("9.9", "A0", "no study with this UID"),
        ("1.0", "TWO", "another accession"),
    ],
)
def test_no_match_is_guessed(uid, accession, cause):
    matched, left_out = match((uid, accession, True))
    assert not matched
    assert cause in left_out[2]


def test_repeats_count_once_and_contradictions_not_at_all():
    matched, left_out = match(("1.0", "", True), ("", "A0", True), ("1.1", "", True), ("", "00123", False))
    assert matched == [0]
    assert left_out.keys() == {3, 4, 5}
    assert "repeats" in left_out[3]
    assert "disagree" in left_out[4]


def test_a_row_for_each_side_is_one_truth():
    table = parse_truth(
        b"accession;truth;side;size\nA;0;left\nA;1;R;12,5\nB;1;l;8 x 11 mm\nB;1;right;2 cm\nC;1;left\nC;0;left\n",
        name="",
    )
    studies = [Entry(number, name, name, StudyState.REPORTED) for number, name in enumerate("ABC")]
    matched, left_out = match_rows(table, studies)
    assert [(row.abnormal, sorted(row.sides), row.size_mm) for row in matched.values()] == [
        (True, ["right"], 12.5),
        (True, ["left", "right"], 20),
    ]
    assert list(left_out) == [6, 7]
