"""What the status says when images are refused or a destination fails, and what an admin can do about it."""

import errno
import os
import tempfile

import pytest
from pydicom.uid import SecondaryCaptureImageStorage

from mmga.scp.operations.actions import acknowledge, resend
from support.node_peers import Pacs
from support.node_toy import ROOT, scan


def failing_with(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_folder_that_takes_no_file_shows_before_any_image_comes(rig, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", failing_with(errno.ENOSPC))  # As with free space and no inodes.
        assert "(No space left on device), so images are refused" in rig.status().problems[0]
    assert (rig.status().problems, rig.images()) == ((), [])
    (rig.data_dir / "incoming").rmdir()
    assert "so images are refused. Restart the node" in rig.status().problems[0]
    assert rig.start().status().problems == ()


@pytest.mark.parametrize(
    ("call", "number"),
    [("os.fsync", errno.EIO), ("pathlib.Path.open", errno.EMFILE), ("pathlib.Path.rename", errno.EROFS)],
)
def test_any_write_that_fails_shows_until_an_image_is_stored(rig, monkeypatch, call, number):
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(call, failing_with(number))
            assert rig.store(scan()[:2]) == [0xA700] * 2
        rig.advance(0)
        (problem,) = rig.status().problems
        assert problem.startswith(f"images refused: writing failed ({os.strerror(number)})")
    rig.start().send(scan())
    assert rig.status().problems == ()


@pytest.mark.parametrize(
    ("spoil", "cause", "remedy"),
    [
        (lambda pacs: pacs.stop(), "no answer", "Check that it runs"),
        (
            lambda pacs: setattr(pacs, "answer", lambda event: event.assoc.abort() or 0xC000),
            "no answer",
            "that it runs",
        ),
        (lambda pacs: setattr(pacs, "answer", lambda event: 0xA7FF), "full", "Make room"),
        (lambda pacs: setattr(pacs, "answer", lambda event: 0xC000), "refused", "Read its log"),
        (lambda pacs: setattr(pacs.server.ae, "require_calling_aet", ["OTHER"]), "refused", "knows the node"),
        (lambda pacs: pacs.start(classes=[SecondaryCaptureImageStorage]), "class not accepted", "`objects`"),
    ],
)
def test_a_failing_destination_shows_at_once_and_only_its_repair_clears_it(rig, pacs, spoil, cause, remedy):
    spoil(pacs)
    rig.send(scan(), then_s=1)
    assert acknowledge(rig.settings, clock=rig.clock) == 0
    (problem,) = rig.status().problem_details
    assert (problem.destination, problem.cause, problem.next_try_at) == ("pacs", cause, rig.now + 1)
    assert (f"({cause}: " in problem.text, "The next try is in 1 s" in problem.text) == (True, True)
    assert (remedy in problem.text, problem.can_be_acknowledged) == (True, False)
    pacs.answer = lambda event: 0
    pacs.start()
    rig.advance(1)
    assert (rig.status().problems, len(pacs.reports)) == ((), 1)


@pytest.mark.parametrize("study_uid", [None, f"{ROOT}.1"])
@pytest.mark.parametrize("change", [{"name": "other", "verdicts": ["flagged"]}, {"verdicts": ["flagged"]}])
def test_resend_drops_nothing_that_it_cannot_queue(rig, pacs, study_uid, change):
    pacs.stop()
    rig.send(scan(), then_s=1)
    rig.advance(7 * 86400)
    rig.start(destinations=[pacs.destination | change])
    assert resend(rig.settings, study_uid=study_uid, clock=rig.clock) == 0
    assert rig.status().deliveries == {"pacs": {"expired": 1}}
    pacs.start()
    assert resend(rig.start().settings, study_uid=study_uid, clock=rig.clock) == 1
    rig.advance(0)
    assert (len(pacs.reports), rig.status().deliveries) == (1, {"pacs": {"cancelled": 1, "delivered": 1}})


def test_resend_to_a_new_destination_leaves_what_the_removed_one_lacks_in_view(rig, pacs):
    pacs.stop()
    rig.send(scan(), then_s=1)
    other = Pacs("other")
    assert resend(rig.start(destinations=[other.destination]).settings, clock=rig.clock) == 1
    rig.advance(0)
    other.stop()
    (problem,) = rig.status().problems
    assert ("Put pacs back in the config" in problem, len(other.reports)) == (True, 1)
