"""Listing, the choice of series, the CSV and the options, with no node."""

from datetime import date, datetime
from fnmatch import fnmatchcase
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmga.common.errors import MmgaError
from mmga.conf.backfill import Backfill
from mmga.inference.dicom.syntaxes import CT_IMAGE, ENHANCED_CT_IMAGE
from mmga.scp.backfill import csv_report
from mmga.scp.backfill.archive import FindResponse, is_uid
from mmga.scp.backfill.qido_wado import DicomwebArchive
from mmga.scp.backfill.rate_limit import is_within
from mmga.scp.backfill.series_selection import judge
from mmga.scp.backfill.study_query import Selection, list_studies
from mmga.scp.net.errors import PeerError
from support.backfill import RANGE, write_config

YEAR = Selection(date(2019, 1, 1), date(2019, 12, 31))


class Table:
    """An archive that compares values as text, and has the habits that no installed one can be given."""

    def __init__(self, studies, *, cap, ignores=(), refuses=False):
        self.studies = [{"StudyInstanceUID": f"1.{number}", **study} for number, study in enumerate(studies)]
        self.cap = cap
        self.ignores = ignores
        self.refuses = refuses
        self.asked = []

    def find(self, level, keys, fields):
        self.asked.append(keys)
        found = [{key: study.get(key, "") for key in fields} for study in self.studies]
        for key in keys.keys() - set(self.ignores):
            if key.startswith("Study"):
                low, _, high = keys[key].partition("-")
                found = [study for study in found if low <= study[key] <= (high or low)]
            else:
                found = [study for study in found if fnmatchcase(study[key], keys[key].replace("[", "[[]"))]
        return FindResponse([], True) if self.refuses and len(found) > self.cap else FindResponse(found[: self.cap])


def listed(archive, selection=YEAR):
    return list_studies(archive, selection, before_query=lambda share, found: None)


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["20190101", "20190131", "20190201", "20191231"]),
            st.sampled_from(["000000", "115959.5", "12", "1200", "120001", "235959"]),
        ),
        max_size=30,
    ),
    st.integers(2, 8),
    st.sampled_from([(), ("StudyTime",)]),
)
def test_a_silent_cap_loses_no_study(moments, cap, ignores):
    studies = [{"StudyDate": day, "StudyTime": time, "PatientID": f"{n}"} for n, (day, time) in enumerate(moments)]
    listing = listed(Table(studies, cap=cap, ignores=ignores))
    assert (len(listing.studies), listing.gaps) == (len(studies), [])


def test_a_remainder_that_cannot_be_listed_is_named():
    alike = [{"StudyDate": "20190304", "StudyTime": "101500", "PatientID": "SECRET"}] * 7
    listing = listed(Table([*alike, {"StudyDate": "20190305"}], cap=5))
    assert [(gap.keys, gap.count, gap.is_likely) for gap in listing.gaps] == [("20190304 at 1015-101500", 5, True)]
    assert (len(listing.studies), [gap.is_likely for gap in listed(Table(alike, cap=99)).gaps]) == (6, [False])


def test_an_archive_that_refuses_a_long_reply_is_asked_for_less_but_not_for_ever():
    studies = [{"StudyDate": "20190304", "StudyTime": f"{hour:02}0000"} for hour in range(12)]
    assert len(listed(Table(studies, cap=4, refuses=True)).studies) == 12
    with pytest.raises(PeerError, match="refuses even"):
        listed(Table([], cap=-1, refuses=True))


def test_a_description_is_matched_here_and_enters_no_query():
    texts = ["CT L-Spine [a&b=c\\d]", "ct  WIRBELSÄULE", "Head"]
    archive = Table([{"StudyDate": f"2019010{n + 1}", "StudyDescription": text} for n, text in enumerate(texts)], cap=9)
    listing = listed(archive, Selection(YEAR.first, YEAR.last, ("[A&B=c\\d]", "CT wirbelsäule ")))
    assert [study.description for study in listing.studies] == texts[:2]
    assert {key for keys in archive.asked for key in keys} == {"StudyDate"}


@pytest.mark.parametrize(
    ("pages", "uids", "is_cut"),
    [
        ({0: "ab", 2: "cd", 4: "e", 5: ""}, "abcde", False),
        ({0: "ab", 2: "ab"}, "ab", False),
        ({0: "ab", 2: "bc", 4: ""}, "abc", True),
    ],
)
def test_short_repeated_and_shuffled_pages(pages, uids, is_cut):
    service = SimpleNamespace(_page=lambda *query, limit, offset: [{"StudyInstanceUID": uid} for uid in pages[offset]])
    reply = DicomwebArchive.find(service, "STUDY", {}, ())
    assert ("".join(match["StudyInstanceUID"] for match in reply.matches), reply.is_cut) == (uids, is_cut)


def series(description="", count="200", *images):
    listing = {"SeriesInstanceUID": "1.2", "SeriesDescription": description, "NumberOfSeriesRelatedInstances": count}
    return judge(listing | {"BodyPartExamined": ""}, images)


def test_series_are_chosen_by_what_little_the_archive_tells():
    for description in ("Scout", "Topogram 0.6 T20f", "L-SPINE_SAG2mm", "Coronal MPR", "Dose Report", "3D VRT"):
        assert series(description) is None, description
    assert series("", "1", {"SOPClassUID": CT_IMAGE}) is None
    assert series("", "1", {"SOPClassUID": ENHANCED_CT_IMAGE})
    assert series("", "200", {"ImageType": "ORIGINAL\\PRIMARY\\LOCALIZER"}, {"ImageType": "ORIGINAL\\PRIMARY\\AXIAL"})
    assert series("for SAG", "200", {"ImageOrientationPatient": "1\\0\\0\\0\\1\\0"})
    best_first = [
        series("AX soft"),
        series("Low dose, spinal cord"),
        series("", "40"),
        series("Ax bone"),
        series("Brain soft"),
    ]
    assert [each.rank for each in best_first] == sorted({each.rank for each in best_first})
    assert [is_uid(uid) for uid in ("1.2.03", "", "1.*", "1.2\\1.3", "../1", "1.2?a")] == [True] + [False] * 5


def test_the_csv_is_private_inert_and_overwrites_only_its_like(tmp_path):
    path = tmp_path / "found.csv"
    with csv_report.FINDINGS.open(path) as write:
        write({"patient_id": "\t@SUM(1)", "description": "a;=b\r\n-c", "left_mean_hu": "-5"})
    assert "' @SUM(1),,,,a;'=b  -c," in path.read_text() and ",-5," in path.read_text()
    assert path.stat().st_mode & 0o077 == 0
    csv_report.FINDINGS.refuse_to_overwrite(path)
    path.write_text(path.read_text().replace("sent_to", "sent_to,my notes"))
    with pytest.raises(MmgaError, match="left as it is"):
        csv_report.FINDINGS.refuse_to_overwrite(path)


@pytest.mark.parametrize(
    ("typed", "within"),
    [
        ("19:00 \u2013 7:00", [0, 6, 19, 23]),
        ("7-19", [7, 18]),
        ("0:00-24:00", [0, 6, 7, 18, 19, 23]),
        ("1900-0000", [19, 23]),
    ],
)
def test_hours(typed, within):
    hours = Backfill(hours=typed).hours
    assert [hour for hour in (0, 6, 7, 18, 19, 23) if is_within(hours, datetime(2020, 1, 1, hour))] == within


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--from", "01/02/2019"], "no date such as"),
        (["--from", "2019-02-30"], "no date such as"),
        (["--from", "2020-01-01", "--to", "2019-01-01"], "is after"),
        ([*RANGE, "--hours", "7pm-24:30"], "24-hour clock"),
        ([*RANGE, "--rate", "0"], "--rate"),
        ([*RANGE, "--description", " "], "blank"),
        ([*RANGE, "--send-to", "ris"], "no destination 'ris'"),
        ([*RANGE, "--source", "ris"], "no DIMSE or DICOMweb destination"),
        ([*RANGE, "--dry-run"], "refuses"),
    ],
)
def test_a_mistake_is_named(mmga, tmp_path, pacs, options, cause):
    write_config(tmp_path, [pacs.destination])
    run = mmga("backfill", *options)
    assert (bool(run.returncode), cause in run.stderr) == (True, True), run.stderr


def test_silent_mode_refuses_to_send(idle_rig, mmga, tmp_path):
    idle_rig.start(node={"silent": True})
    write_config(tmp_path, idle_rig.destinations)
    assert "silent mode is on" in mmga("backfill", *RANGE, "--send").stderr
