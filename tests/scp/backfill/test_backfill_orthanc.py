"""The command against Orthanc, which caps each search at five matches."""

import os
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack
from datetime import date, datetime
from unittest import mock

import pytest
from pydicom.uid import RLELossless, SecondaryCaptureImageStorage
from sqlalchemy import select

from mmga.scp.backfill.run import run_backfill
from mmga.scp.backfill.series_selection import FetchPlan
from mmga.scp.backfill.study_query import Selection
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.tables import EventRow, SeriesRow, StudyRow
from mmga.scp.operations.status import read_audit, read_status
from mmga.scp.workflow.local_import import ImportSession
from support.backfill import RANGE, dicomweb, dimse, old_scan, read_rows, run_archive, running_node, write_config
from support.commands import MMGA
from support.node_hl7 import Ris
from support.node_peers import association, store
from support.node_toy import ROOT
from support.peers import free_port, is_listening, program, serving, wait_until

SAGITTAL = {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}
TODAY = f"{date.today():%Y%m%d}"


def archived():
    """1 needs only its soft series, 2 a second one, and 3 has none. 4 to 11 share one second, and 12 has no time."""
    yield from old_scan(1, 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], StudyDate="20190102")[:3]
    yield from old_scan(1, 2, ConvolutionKernel="BONE", StudyDate="20190102")
    yield from old_scan(1, 3, **SAGITTAL, StudyDate="20190102")
    for image in old_scan(1, 4, left=20, StudyDate="20190102"):
        image.compress(RLELossless, generate_instance_uid=False)
        yield image
    yield from old_scan(1, 5, SOPClassUID=SecondaryCaptureImageStorage, StudyDate="20190102")[:3]
    odd = {"PatientName": "=Secret^Jörg", "SpecificCharacterSet": "ISO_IR 100", "StudyDescription": "+lumbar; a&b=c"}
    yield from old_scan(2, 1, StudyTime="08", **odd)[:5]
    yield from old_scan(2, 2, right=15, ConvolutionKernel="BONE", StudyTime="08", **odd)
    yield from old_scan(3, 1, **SAGITTAL, StudyTime="235959.5")[:3]
    for number in range(4, 12):
        yield from old_scan(number, PatientID=f"{number}-SECRET")
    yield from old_scan(12, StudyDate="20191231", StudyTime="")
    yield from old_scan(20, StudyDescription="Head")[:1]
    yield from old_scan(21, Modality="MR")[:1]
    yield from old_scan(22, StudyDate="20200101", left=20)
    yield from old_scan(23, StudyDate="20200102", left=20, AccessionNumber="")
    yield from old_scan(30, StudyDate=TODAY, left=20)


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def archive(tmp_path_factory, port):
    with run_archive(tmp_path_factory.mktemp("archive"), node_port=port, LimitFindResults=5) as orthanc:
        orthanc.store(archived())
        yield orthanc


@pytest.fixture
def ris():
    ris = Ris()
    yield ris
    ris.stop()


def fetched(settings):
    with open_transaction(settings) as tx:
        return {uid.removeprefix(f"{ROOT}.") for uid in tx.scalars(select(SeriesRow.uid))}


@pytest.mark.parametrize(
    ("method", "source", "options"),
    [("C-GET", dimse, []), ("C-MOVE", dimse, ["--retrieve", "move"]), ("WADO-RS", dicomweb, [])],
)
def test_every_study_is_found_past_the_cap_and_only_the_needed_series_come(
    archive, port, ris, mmga, tmp_path, method, source, options
):
    settings = write_config(tmp_path, [source(archive), ris.destination], port=port)
    before = archive.count()
    with running_node(settings):
        run = mmga("backfill", *RANGE, "--description", "LUMBAR", *options)
        assert (run.returncode, run.stderr, method in run.stdout) == (0, "", True)
        wait_until(lambda: len(list(tmp_path.glob("data/studies/*"))) == 2, what="all but the flagged to be deleted")
        assert read_status(settings).problems == ()
    rows = read_rows(tmp_path / "backfill-20190101-20191231.csv")
    clear = dict.fromkeys(range(4, 13), "not_flagged")
    assert {number: row["verdict"] for number, row in rows.items()} == {1: "flagged", 2: "flagged", 3: ""} | clear
    assert fetched(settings) == {"1.4", "2.1", "2.2", *(f"{number}.1" for number in clear)}
    assert [rows[1][key] for key in ("left_long_axis_mm", "right_verdict", "sent_to")] == ["20.0", "not_flagged", ""]
    assert (rows[2]["patient_name"], rows[2]["description"]) == ("'=Secret^Jörg", "'+lumbar; a&b=c")
    assert (rows[3]["outcome"], rows[3]["reason"]) == ("skipped", "the archive lists no axial CT series of it")
    assert Counter(event["action"] for event in read_audit(settings))["reported"] == 11
    assert (archive.count(), ris.messages) == (before, [])


@pytest.mark.parametrize("source", [dimse, dicomweb])
def test_a_table_fetches_just_its_studies(archive, mmga, tmp_path, source):
    settings = write_config(tmp_path, [source(archive)])
    (tmp_path / "truth.csv").write_text(f"uid;accession;truth\n;A22;1\n{ROOT}.5;;0\n;A*;0\n;A21;0\n;A22;1\n;a4;0\n")
    with running_node(settings):
        run = mmga("backfill", "--table", "truth.csv")
    assert (run.returncode, run.stderr) == (
        1,
        "mmga: the archive lists no such CT study for rows 4-5, 7 of the table\n",
    )
    assert fetched(settings) == {"22.1", "5.1"}
    assert sorted(read_rows(tmp_path / "backfill-truth.csv")) == [5, 22]


def test_a_dry_run_needs_no_node_and_a_real_one_says_that_it_does(archive, mmga, tmp_path):
    write_config(tmp_path, [dimse(archive)])
    dry = mmga("backfill", "--from", "20190102", "--to", "2019/1/2", "--dry-run")
    assert (dry.returncode, f"series '{ROOT}.1.4' (8 images), and 1 more if needed" in dry.stdout) == (0, True)
    real = mmga("backfill", *RANGE)
    assert (real.returncode, "no node is running" in real.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["mmga.toml"]


def test_reports_go_just_where_they_are_asked_to_even_after_their_files_are_gone(archive, pacs, ris, mmga, tmp_path):
    destinations = [dimse(archive), pacs.destination, ris.destination]
    settings = write_config(tmp_path, destinations, backfill={"source": "archive", "keep_flagged_hours": 0})
    command = ("backfill", "--from", "2020-01-01", "--to", "2020-01-02", "--csv", "found.csv")
    with running_node(settings):
        assert (mmga(*command).returncode, pacs.stored) == (0, [])
        wait_until(lambda: not list(tmp_path.glob("data/studies/*")))
        for _ in range(2):
            assert mmga(*command, "--send-to", "ris").returncode == 0
        assert ([message["OBR.3"] for message in ris.messages], pacs.stored) == (["A22"], [])
        assert read_status(settings).problems == ()
    rows = read_rows(tmp_path / "found.csv")
    assert (rows[22]["sent_to"], rows[23]["sent_to"], "needs an accession" in rows[23]["reason"]) == ("ris", "", True)


def test_a_study_of_today_is_not_muted(archive, port, ris, mmga, tmp_path):
    settings = write_config(tmp_path, [dimse(archive), ris.destination], port=port)
    command = ("backfill", "--from", TODAY, "--csv", "found.csv")
    with running_node(settings):
        mmga(*command, "--retrieve", "move")
        assert ("too recent" in read_rows(tmp_path / "found.csv")[30]["reason"], fetched(settings)) == (True, set())
        mmga(*command)
        assert (read_rows(tmp_path / "found.csv")[30]["outcome"], ris.messages) == ("analysed", [])
        with association(port, calling=archive.ae_title) as assoc:
            store(assoc, old_scan(30, StudyDate=TODAY, left=20))
        wait_until(lambda: read_status(settings).deliveries == {"archive": {"delivered": 1}, "ris": {"delivered": 1}})
        mmga(*command)
    assert (read_rows(tmp_path / "found.csv")[30]["outcome"], ris.messages[0]["OBX.8"]) == ("live", "A")


def test_a_failure_has_its_row_and_is_tried_again(archive, port, mmga, tmp_path):
    command = ("backfill", "--from", "2020-01-01", "--to", "2020-01-01", "--csv", "found.csv", "--retrieve", "move")
    for listens_on, code, outcome in ((0, 1, "failed"), (port, 0, "analysed")):
        with running_node(write_config(tmp_path, [dimse(archive)], port=listens_on)):
            assert mmga(*command).returncode == code
        row = read_rows(tmp_path / "found.csv")[22]
        assert (row["outcome"], "must know the address and port of MMGA" in row["reason"]) == (outcome, bool(code))


def test_it_keeps_to_its_hours_its_rate_and_the_room_on_disk(archive, tmp_path):
    """The command's clock jumps at each sleep. The studies have no series to fetch, so the node has no part."""
    settings = write_config(tmp_path, [dimse(archive)], backfill={"hours": "23:00-1", "studies_per_hour": 1})
    now = [datetime(2020, 6, 1, 12).timestamp()]
    watcher = mock.Mock()
    room_at = datetime(2020, 6, 1, 23, 30).timestamp()

    def sleep(seconds):
        now[0] += 900

    with (
        running_node(settings),
        mock.patch("mmga.scp.backfill.scheduler.is_short_of_room", lambda settings: now[0] < room_at),
        mock.patch("mmga.scp.backfill.study_retrieval.plan", return_value=FetchPlan([])),
    ):
        selection = Selection(date(2019, 12, 31), date(2020, 1, 2))
        run_backfill(settings, selection, csv=tmp_path / "a.csv", watcher=watcher, clock=lambda: now[0], sleep=sleep)
    with open_transaction(settings) as tx:
        times = tx.scalars(select(EventRow.at).filter_by(action="marked as backfill").order_by(EventRow.id))
        assert [f"{datetime.fromtimestamp(at):%d %H:%M}" for at in times] == ["01 23:30", "02 00:30", "02 23:00"]
    causes = {call.args[0] for call in watcher.waiting.call_args_list}
    assert causes == {None, "it works only 23:00-01:00", "the disk has under 2 MB free"}


def test_it_asks_for_nothing_while_a_live_study_is_new_and_owed(archive, tmp_path):
    """The live one shows half a gland, so its report waits a minute."""
    settings = write_config(tmp_path, [dimse(archive)])
    watcher = mock.Mock()

    def sleep(seconds):
        now[0] += 1

    with (
        running_node(settings) as node,
        mock.patch("mmga.scp.backfill.study_retrieval.plan", return_value=FetchPlan([])),
    ):
        with association(node.port) as assoc:
            store(assoc, old_scan(40)[:4])
        wait_until(lambda: read_status(settings).studies)
        with open_transaction(settings) as tx:
            came_at = tx.scalar(select(StudyRow.owed_since))
            now = [came_at]
        selection = Selection(date(2020, 1, 1), date(2020, 1, 1))
        run_backfill(settings, selection, csv=tmp_path / "a.csv", watcher=watcher, clock=lambda: now[0], sleep=sleep)
    with open_transaction(settings) as tx:
        assert 9.9 < tx.scalar(select(EventRow.at).filter_by(action="marked as backfill")) - came_at < 11.1


def test_the_totals_wait_for_listed_studies_that_are_queued_live(archive, idle_rig, tmp_path):
    rig = idle_rig.start(destinations=[dimse(archive) | {"verdicts": ["not_flagged"]}])
    assert rig.store(old_scan(22, StudyDate="20200101", left=20)) == [0] * 8
    rig.node._ingest.step()
    watcher = mock.Mock()
    selection = Selection(date(2020, 1, 1), date(2020, 1, 1))
    csv = tmp_path / "a.csv"
    summary = run_backfill(rig.settings, selection, csv=csv, watcher=watcher, clock=rig.clock, sleep=rig.advance)
    assert (summary.outcomes, summary.flagged, read_rows(csv)[22]["verdict"]) == ({"live": 1}, 1, "flagged")
    watcher.waiting.assert_any_call("listed studies that came live, and that the node has not finished: 1")


@pytest.mark.parametrize(("source", "is_the_cause"), [(dimse, False), (dimse, True), (dicomweb, False)])
def test_an_archive_that_dies_under_a_retrieval_is_waited_for(tmp_path, monkeypatch, source, is_the_cause):
    """It dies at an image of the first study: once, or whenever it is asked for that one."""
    folder = tmp_path / "archive"
    keep = ImportSession.store
    watcher = mock.Mock()
    causes = set()
    with ExitStack() as stack:
        orthanc = stack.enter_context(run_archive(folder, node_port=free_port()))
        orthanc.store([*old_scan(1, left=20), *old_scan(2)])
        ports = [orthanc.port, orthanc.http_port]
        pids = [orthanc.pid]

        def store_and_kill(batch, file):
            answer = keep(batch, file)
            if answer.sop_instance_uid.startswith(f"{ROOT}.1.") and pids:
                os.kill(pids.pop(), signal.SIGKILL)
                wait_until(lambda: not any(map(is_listening, ports)))
            return answer

        def restart(cause):
            if cause and not is_listening(orthanc.port):
                causes.add(cause.partition(":")[0])
                command = [program("Orthanc", package="orthanc"), folder / "orthanc.json"]
                process = stack.enter_context(serving(command, folder=folder, ports=ports))
                pids.extend([process.pid] * is_the_cause)

        monkeypatch.setattr(ImportSession, "store", store_and_kill)
        monkeypatch.setattr("mmga.scp.policy.timing.back_off_s", lambda failures: 0)
        watcher.waiting = restart
        settings = write_config(tmp_path, [source(orthanc)])
        with running_node(settings):
            run_backfill(
                settings, Selection(date(2019, 3, 4), date(2019, 3, 4)), csv=tmp_path / "a.csv", watcher=watcher
            )
    rows = read_rows(tmp_path / "a.csv")
    assert (causes, rows[2]["verdict"]) == ({"archive is out of reach"}, "not_flagged")
    assert (rows[1]["outcome"], rows[1]["verdict"] == "flagged") == (
        ("failed", False) if is_the_cause else ("analysed", True)
    )


def test_200_studies_survive_a_kill_halfway_and_each_is_reported_once(ris, tmp_path):
    port = free_port()
    numbers = range(1, 201)
    found = tmp_path / "found.csv"
    with run_archive(tmp_path / "archive", node_port=port, LimitFindResults=50) as orthanc:
        orthanc.store(
            image
            for number in numbers
            for image in old_scan(number, left=20 * (number % 10 == 0), StudyDate=f"201903{number % 28 + 1:02}")[1:7]
        )
        settings = write_config(tmp_path, [dimse(orthanc), ris.destination], port=port, backfill={"in_flight": 24})
        command = [MMGA, "backfill", *RANGE, "--send", "--retrieve", "move", "--csv", found]
        with running_node(settings, rest_s=1):
            with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as first:
                try:
                    wait_until(
                        lambda: first.poll() is not None or (found.exists() and found.read_bytes().count(b"\n") > 100),
                        timeout_s=600,
                    )
                finally:
                    first.kill()
            assert (first.returncode, 100 <= len(read_rows(found)) < 200) == (-signal.SIGKILL, True)
            second = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
            assert (second.returncode, second.stderr, read_status(settings).problems) == (0, "", ())
        reports = [each for each in orthanc.get("/series?expand") if each["MainDicomTags"]["Modality"] == "SR"]
    assert (len(reports), len({each["ParentStudy"] for each in reports if len(each["Instances"]) == 1})) == (200, 200)
    expected = {number: ("not_flagged" if number % 10 else "flagged", "archive") for number in numbers}
    assert {number: (row["verdict"], row["sent_to"]) for number, row in read_rows(found).items()} == expected
    events = list(read_audit(settings))
    assert (Counter(event["action"] for event in events)["reported"], ris.messages) == (200, [])
    received = sum(int(event["detail"].split()[0]) for event in events if event["action"] == "received")
    assert 200 * 6 <= received <= (200 + settings.backfill.in_flight) * 6
