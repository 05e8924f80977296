"""Who is served, what is kept, and what is refused."""

import os
import shutil
import socket
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from pydicom import dcmread, uid
from pynetdicom import _config
from pynetdicom.dsutils import encode
from pynetdicom.sop_class import Verification

from mmga.common.errors import MmgaError
from mmga.scp.net.association import why_rejected
from mmga.scp.node import Node
from mmga.scp.operations.status import read_audit
from support.node_peers import RESULT_CLASSES, association, store, text_of
from support.node_toy import scan
from support.peers import storescu, wait_until
from support.shared import dicom_archive

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value")
STORE_COMMAND = b"".join(struct.pack("<HHIH", 0, tag, 2, 1) for tag in (0x0100, 0x0110, 0x0800))


def saved(images, folder):
    folder.mkdir()
    for index, image in enumerate(images):
        image.save_as(folder / f"{index}.dcm", enforce_file_format=True)
    return folder


def pdu(fragment, *, control=0):
    return struct.pack(">BxIIBB", 4, len(fragment) + 6, len(fragment) + 2, 1, control) + fragment


def rejection(port, **options):
    with association(port, **options) as assoc:
        return why_rejected(assoc)


def test_echo_is_answered(rig):
    with association(rig.node.port, classes=[Verification]) as assoc:
        assert assoc.send_c_echo().Status == 0


def test_an_instance_is_synced_with_its_folder_before_success_and_kept_as_sent(rig, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (fsync(file), synced.append(os.fstat(file).st_ino)))
    image = scan(matrix=1024)[0]
    with association(rig.node.port) as assoc:
        assert store(assoc, [image]) == [0]
        (path,) = rig.images()
        assert synced == [path.stat().st_ino, path.parent.stat().st_ino]
    assert path.read_bytes().endswith(encode(image, False, True))
    assert dcmread(path).file_meta.MediaStorageSOPInstanceUID == image.SOPInstanceUID


def test_each_file_holds_its_own_instance_and_no_more_whatever_came_before(rig):
    images = [scan(matrix=matrix)[index] for index, matrix in enumerate((64, 256, 16, 16, 1024, 900, 64))]
    assert rig.store(images) == [0] * len(images)
    for path, image in zip(sorted(rig.images()), images, strict=True):
        assert path.read_bytes().endswith(encode(image, False, True))
    assert len(rig.start().images()) == len(images)  # A restart drops a file whose checksum is wrong.


@pytest.mark.parametrize("options", [["-xi"], ["-xb"], ["-xd"], ["--max-send-pdu", "4096"]])
def test_dcmtk_can_send_in_any_plain_encoding(rig, pacs, tmp_path, options):
    storescu(saved(scan(right=20, matrix=64), tmp_path / "ct"), port=rig.node.port, options=["+C", *options])
    rig.advance(0)
    rig.advance(1)
    assert "Possible right" in text_of(*pacs.reports)


def test_the_nodes_own_results_are_accepted_and_ignored(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    for result in (results := list(pacs.stored)):
        result.ensure_file_meta()
        result.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    assert rig.store(results, classes=RESULT_CLASSES) == [0, 0]
    rig.advance(100)
    assert (len(pacs.stored), len(rig.images()), rig.status().studies) == (2, 8, {"reported": 1})


def test_whatever_else_a_study_holds_keeps_back_no_ct(rig, pacs, tmp_path):
    others = (
        uid.ColorSoftcopyPresentationStateStorage,
        uid.SpatialRegistrationStorage,
        uid.PositronEmissionTomographyImageStorage,
        "1.3.12.2.1107.5.9.1",  # A vendor's.
        "1.2.840.10008.5.1.4.1.1.999",  # Of a later edition.
    )
    images = [scan(series=number, SOPClassUID=sop_class)[0] for number, sop_class in enumerate(others, 2)]
    assert rig.store(images, classes=others) == [0] * len(others)
    with association(rig.node.port, classes=others, syntaxes=[uid.MPEG4HP41, "1.2.840.113619.5.2"]) as assoc:
        assert len(assoc.accepted_contexts) == 2 * len(others)
    assert rig.images() == []
    storescu(saved(images[:3], tmp_path / "first"), saved(scan(left=20), tmp_path / "ct"), port=rig.node.port)
    rig.advance(0)
    rig.advance(1)
    assert ("Possible left" in text_of(*pacs.reports), len(rig.images())) == (True, 8)


def test_what_is_refused_in_negotiation_is_logged_each_time(rig, caplog):
    worklist = "1.2.840.10008.5.1.4.31"
    for _ in range(2):
        with association(rig.node.port, classes=[uid.CTImageStorage, worklist], syntaxes=[uid.MPEG4HP41]) as assoc:
            assert assoc.accepted_contexts == []
    first, second = (record.fields for record in caplog.records if record.msg == "contexts refused")
    assert (first, first["sender"]) == (second, "CT")
    assert [(each["sop_class"], each["syntaxes"], each["reason"]) for each in first["contexts"]] == [
        (uid.CTImageStorage, [uid.MPEG4HP41], "Transfer Syntax(es) Not Supported"),
        (worklist, [uid.MPEG4HP41], "Abstract Syntax Not Supported"),
    ]


def test_the_called_title_and_the_allow_list_are_checked(idle_rig):
    senders = [{"ae_title": "CT", "host": "127.0.0.0/24"}, {"ae_title": "FAR", "host": "127.0.1.1"}]
    port = idle_rig.start(senders=senders).node.port
    assert rejection(port) is None
    assert rejection(port, called="OTHER") == "Called AE title not recognised"
    assert rejection(port, calling="OTHER") == rejection(port, calling="FAR") == "Calling AE title not recognised"


def test_an_address_that_is_not_listed_is_dropped_unheard(idle_rig):
    with association(idle_rig.start(senders=[{"ae_title": "*", "host": "127.0.1.1"}]).node.port) as assoc:
        assert (assoc.is_established, why_rejected(assoc)) == (False, None)


def test_idle_connections_hold_no_slot_and_a_busy_node_says_so(idle_rig):
    port = idle_rig.start(limits={"associations": 1}).node.port
    with ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert stack.enter_context(association(port)).is_established
        assert rejection(port) == "Local limit exceeded"
    assert rejection(port) is None


@pytest.mark.parametrize(
    "opening", [b"", b"\x01\x00", b"GET / HTTP/1.1\r\n\r\n", struct.pack(">BxI", 1, 2**32 - 1), b"\x04\0\0\0\0\1x"]
)
def test_a_silent_or_foreign_connection_is_closed(idle_rig, opening):
    rig = idle_rig.start(timing={"connect_timeout_s": 0.3})
    with socket.create_connection(("127.0.0.1", rig.node.port), timeout=30) as connection:
        connection.sendall(opening)
        with suppress(ConnectionResetError), connection.makefile("rb") as until_closed:
            assert until_closed.read()[:1] in (b"", b"\x07")  # Nothing, or an A-ABORT.


def test_an_idle_association_is_aborted(idle_rig):
    with association(idle_rig.start(timing={"idle_timeout_s": 0.3}).node.port) as assoc:
        assert wait_until(lambda: assoc.is_aborted, timeout_s=30)


def test_a_connection_lost_inside_an_instance_leaves_nothing(rig):
    with association(rig.node.port) as assoc:
        assoc.dul.socket.send(pdu(STORE_COMMAND, control=3) + pdu(b"ab"))
        wait_until(rig.images)
        assoc.dul.socket.socket.shutdown(socket.SHUT_RDWR)
        assert wait_until(lambda: not rig.images())


def test_25_senders_at_once(rig, pacs, tmp_path):
    folders = [saved(scan(study), tmp_path / str(study)) for study in range(1, 26)]
    with ThreadPoolExecutor(25) as senders:
        list(senders.map(lambda folder: storescu(folder, port=rig.node.port), folders))
    rig.advance(0)
    rig.advance(1)
    assert len({report.PatientID for report in pacs.reports}) == 25
    assert all("Neither adrenal gland is flagged" in text_of(report) for report in pacs.reports)


def test_images_in_associations_of_their_own_are_filed_together_and_get_one_report(rig, pacs):
    for pair in zip(scan(1, left=20), scan(2), strict=True):
        assert [rig.store([image]) for image in pair] == [[0], [0]]
    rig.advance(0)
    rig.advance(1)
    assert ["Possible left" in text_of(report) for report in pacs.reports] == [True, False]
    assert [report.PatientID for report in pacs.reports] == ["SECRET-1", "SECRET-2"]
    actions = [event["action"] for event in read_audit(rig.settings)]
    assert (actions.count("received"), actions.count("analysed")) == (2, 2)


@pytest.mark.parametrize("aborted", [0, 1])
def test_of_associations_that_are_filed_together_the_last_decides_the_wait(rig, pacs, aborted):
    for index, images in enumerate((scan()[:4], scan()[4:])):
        with association(rig.node.port) as assoc:
            store(assoc, images)
            if index == aborted:
                assoc.abort()
        wait_until(lambda: not rig.node._listener.is_receiving)
    rig.advance(0)
    rig.advance(1)
    assert len(pacs.reports) == 1 - aborted


def test_a_disk_that_fills_up_inside_an_instance_refuses_it(rig, monkeypatch):
    usage, free = shutil.disk_usage(rig.data_dir), iter([1 << 30, 1000])
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=next(free)))
    assert (rig.store(scan(matrix=1024)[:1]), rig.images()) == ([0xA700], [])


def test_a_nearly_full_disk_refuses_images_until_there_is_room(rig, pacs, monkeypatch):
    images, usage = scan(), shutil.disk_usage(rig.data_dir)
    rig.send(images[:4])
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=1000))
        assert rig.store(images[4:6]) == [0xA700, 0xA700]
        assert "images are refused" in rig.status().problems[0]
    assert len(rig.images()) == 4
    rig.send(images[4:], then_s=1)
    assert "Neither adrenal gland is flagged" in text_of(*pacs.reports)


def test_a_write_that_fails_is_never_acknowledged(rig):
    (rig.data_dir / "incoming").rmdir()
    assert rig.store(scan()[:1]) == [0xA700]


def test_an_instance_past_the_limit_is_refused_with_the_reason_and_the_next_is_taken(idle_rig):
    rig = idle_rig.start(limits={"instance_mb": 1})
    with association(rig.node.port) as assoc:
        answer = assoc.send_c_store(scan(matrix=1024)[0])
        assert (answer.Status, answer.ErrorComment) == (0xC001, "the instance is larger than 1 MB")
        assert store(assoc, scan()[:1]) == [0]
    assert len(rig.images()) == 1


def test_memory_does_not_grow_with_the_size_of_an_instance(idle_rig):
    rig, fragment = idle_rig.start(limits={"instance_mb": 32}), pdu(bytes(1_000_000))
    with association(rig.node.port) as assoc:
        tracemalloc.start()
        for encoded in [pdu(STORE_COMMAND, control=3), *[fragment] * 64, pdu(b"ab", control=2)]:
            assoc.dul.socket.send(encoded)
        status, peak = assoc.dimse.get_msg(block=True)[1].Status, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (status, rig.images()) == (0xC001, [])
    assert peak < 8 << 20


def test_a_series_past_the_limit_is_refused_and_not_assessed(idle_rig, pacs):
    rig = idle_rig.start(limits={"series_instances": 6})
    rig.send(scan()[:7])
    assert rig.store(scan()[7:]) == [0xC001]
    rig.advance(60)
    assert "not assessed: the series has more than 6 instances" in text_of(*pacs.reports)


def test_an_instance_with_no_study_is_refused(rig):
    assert rig.store(scan(StudyInstanceUID="")[:1]) == [0xC000]
    assert rig.images() == []


def test_the_published_slab_with_blank_uids_is_refused_with_the_reason(rig, monkeypatch):
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)  # Else pynetdicom, like DCMTK, cannot send it.
    with association(rig.node.port, syntaxes=[uid.JPEG2000Lossless]) as assoc:
        answer = assoc.send_c_store(min(dicom_archive("adrenal-slab-j2k").rglob("*.dcm")))
    assert (answer.Status, answer.ErrorComment) == (0xC000, "a Study, Series or SOP Instance UID is missing")
    assert rig.images() == []


def test_odd_header_values_stay_text(idle_rig, tmp_path):
    rig, odd = idle_rig.start(destinations=[], health={"silence_hours": 0.001}), "../../x'\n\x1b;--%s"
    rig.may_fail = True
    rig.send(scan(StudyInstanceUID=odd, SeriesInstanceUID=odd, AccessionNumber=odd), then_s=60)
    assert sum(rig.status().studies.values()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    assert not [path for path in tmp_path.rglob("*") if "'" in path.name]
    assert all(problem.isprintable() for problem in rig.status().problems)


def test_a_port_in_use_is_named(rig, tmp_path):
    with pytest.raises(MmgaError, match=f"port {rig.node.port}: Address already in use"):
        Node(rig.configure(node={"port": rig.node.port, "data_dir": tmp_path / "other"}))
