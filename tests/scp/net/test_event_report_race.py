"""The answer to storage commitment may come just as the node releases the association."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydicom import Dataset
from pynetdicom import evt

from mmga.scp.net.dimse import COMMITMENT
from mmga.scp.net.storage_commitment import INSTANCE
from support.node_peers import association
from support.peers import wait_until


@pytest.fixture
def report(pacs):
    """Sends an N-EVENT-REPORT from the PACS, and gives the status of its answer."""
    pacs.start(classes=[COMMITMENT])
    result = Dataset()
    result.TransactionUID = "1.2.3"

    def send():
        (assoc,) = pacs.server.active_associations
        wait_until(lambda: assoc.is_established)
        return assoc.send_n_event_report(result, 1, COMMITMENT, INSTANCE)[0].get("Status")

    return send


def test_a_report_that_ends_once_the_association_has_paused_does_not_hang_the_release(pacs, report):
    released = threading.Event()

    def release_after_the_report():
        with association(pacs.port, called="PACS", classes=[COMMITMENT]) as assoc:
            answering = []
            assoc.bind(evt.EVT_N_EVENT_REPORT, lambda event: (answering.append(threading.current_thread()) or 0, None))
            assoc._reactor_checkpoint.clear()  # The first step of a release.
            wait_until(lambda: assoc._is_paused)
            report()
            answering[0].join()
        if assoc.is_released:
            released.set()

    threading.Thread(target=release_after_the_report, daemon=True).start()

    assert released.wait(120)


def test_a_release_waits_for_the_answer_to_a_report(pacs, report):
    has_come = threading.Event()
    is_releasing = threading.Event()

    def answer_late(event):
        has_come.set()
        is_releasing.wait(0.5)
        return 0, None

    with ThreadPoolExecutor() as threads:
        with association(pacs.port, called="PACS", classes=[COMMITMENT]) as assoc:
            assoc.bind(evt.EVT_N_EVENT_REPORT, answer_late)
            assoc.bind(evt.EVT_ACSE_SENT, lambda event: is_releasing.set())
            status = threads.submit(report)
            assert has_come.wait(120)

        assert (status.result(), is_releasing.is_set()) == (0, True)
