import itertools
import re

import pytest

from mmga.admin.truth.table import read_truth
from mmga.common.errors import MmgaError

PLAIN = "accession,truth\n007,1\nA2,0\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "truth.csv").write_bytes(text.encode(encoding))
        return read_truth(tmp_path / "truth.csv")

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace("\n", "\r"), "utf-8"),
        (PLAIN.replace(",1", ",\uff11"), "utf-8"),
        ("Name;Accession No.;Truth (1/0)\nMüller, Jörg;007;WAHR\nRenée;A2;0,0\n", "cp1252"),
        ("sep=;\nAudit, 2026;\n;\nACCESSION_NUMBER;Ground Truth;;\n007;Yes;;\n\n;;\nA2;NO;;", "utf-8"),
        ("label\tAccession #\ttruth\nx\t 007\u00a0\tAbnormal \n\tA2\u200b\tnormal\n", "utf-8"),
        ('"accession", "note", "abnormal"\n="007","a;b,\nc",TRUE\n\'A2,,false\n', "utf-8"),
    ],
)
def test_a_table_as_spreadsheets_save_it(read, text, encoding):
    table = read(text, encoding)
    assert [(row.accession, row.abnormal) for row in table.rows] == [("007", True), ("A2", False)]
    assert not table.left_out


def test_rows_that_cannot_be_read_have_the_spreadsheets_numbers(read):
    table = read('Study Instance UID,truth,note\n1.2,1,"two\nlines"\n\n,1\n1.3\n1.4,Secret\n1.5,1,0,x\n')
    assert [(row.number, row.study_uid) for row in table.rows] == [(2, "1.2")]
    causes = {4: "no study UID", 5: "blank", 6: "none of 1/0", 7: "more cells"}
    assert table.left_out.keys() == causes.keys()
    assert all(cause in table.left_out[number] for number, cause in causes.items())


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("", "utf-8", "no header row"),
        ("Secret,007,1\n", "utf-8", "no header row"),
        (PLAIN, "utf-16", "save as CSV UTF-8"),
        ("accession,normal\n007,1\n", "utf-8", "no column named truth in row 1"),
        ("accession,truth\n", "utf-8", "no rows"),
        ("accession,truth (left),truth (right)\n007,1,0\n", "utf-8", "columns 2 and 3 could both be the truth"),
        ('accession,truth,note\n007,1,"Secret\nA2,0,\n', "utf-8", "row 2 has a quotation mark"),
    ],
)
def test_a_table_that_cannot_be_read_gets_one_line(read, text, encoding, cause):
    with pytest.raises(MmgaError, match=cause) as error:
        read(text, encoding)
    assert "\n" not in str(error.value)
    assert "Secret" not in str(error.value)


def test_a_row_with_no_lesion_that_describes_one_is_named(read):
    rows = ["A,0,left,18", "B,0,,12", "C,0,left,", "D,0,left,", "D,1,right,9", "E,0,both,0", "F,0,-,-"]
    table = read("\n".join(["accession,truth,side,size", *rows]))
    assert [note.partition(",")[0] for note in table.notes] == ["The truth in rows 2-4 is no lesion"]
    assert len(table.rows) == len(rows)


def test_each_heading_that_the_refusal_lists_is_accepted(read):
    with pytest.raises(MmgaError) as neither:
        read("name,result\n")
    with pytest.raises(MmgaError) as no_truth:
        read("accession,result\n")
    studies, truths = re.search(r"column named (.*), and one named (.*?)\.", str(neither.value)).groups()
    assert str(no_truth.value).endswith(truths)
    for study, truth in itertools.product(re.split(", | or ", studies), re.split(", | or ", truths)):
        assert len(read(f"{study},{truth}\n1,1\n").rows) == 1
