"""pynetdicom's reactor thread can take a response from the thread that waits for it. Here it always does, if it can."""

import threading

import pytest
from pydicom import Dataset
from pydicom.uid import CTImageStorage
from pynetdicom import AE, build_context

from mmga.scp.backfill.query_retrieve_scu import FIND, GET, MOVE
from mmga.scp.net import storage_commitment
from mmga.scp.net.ae import VERIFICATION
from mmga.scp.net.dimse import COMMITMENT
from support.node_peers import association
from support.node_toy import scan
from support.peers import LOOPBACK, wait_until

CLASSES = (VERIFICATION, CTImageStorage, FIND, GET, MOVE, COMMITMENT)
QUERY = Dataset()
QUERY.QueryRetrieveLevel = "STUDY"
REQUESTS = {
    "C-ECHO": lambda assoc: assoc.send_c_echo(),
    "C-STORE": lambda assoc: assoc.send_c_store(scan()[0]),
    "C-FIND": lambda assoc: [*assoc.send_c_find(QUERY, FIND)][-1][0],
    "C-GET": lambda assoc: [*assoc.send_c_get(QUERY, GET)][-1][0],
    "C-MOVE": lambda assoc: [*assoc.send_c_move(QUERY, "MMGA", MOVE)][-1][0],
    "N-ACTION": lambda assoc: assoc.send_n_action(QUERY, 1, COMMITMENT, storage_commitment.INSTANCE)[0],
}


def hold_up(assoc):
    """Stop the reactor just past its checkpoint, where it still counts as paused, until the response has come.

    The requesting thread is then held until the reactor has had its turn, as a busy machine may hold it.
    """
    is_past = threading.Event()
    has_had_turn = threading.Event()
    send = assoc.dimse.send_msg

    class Checkpoint(threading.Event):
        def wait(self):
            if is_past.is_set():
                has_had_turn.set()
                return super().wait()
            is_past.set()
            return wait_until(assoc.dimse.msg_queue.qsize)

    def send_and_fall_behind(*message):
        send(*message)
        assert has_had_turn.wait(60)
        assoc.dimse_timeout = 0.01  # The response has come, so there is nothing to wait for.

    assoc._reactor_checkpoint = Checkpoint()
    assoc.dimse.send_msg = send_and_fall_behind
    assert is_past.wait(60)


@pytest.mark.parametrize("name", REQUESTS)
def test_a_response_that_plain_pynetdicom_loses_reaches_the_node(pacs, name):
    pacs.start(classes=CLASSES[1:])
    plain = AE().associate(LOOPBACK, pacs.port, [build_context(each) for each in CLASSES])
    hold_up(plain)
    assert "Status" not in REQUESTS[name](plain)
    with association(pacs.port, called="PACS", classes=CLASSES) as assoc:
        hold_up(assoc)
        assert "Status" in REQUESTS[name](assoc)
