"""A sender, and a PACS that can be told to fail. Both speak DICOM over loopback."""

import socket
import threading
from contextlib import contextmanager

from pydicom.uid import Comprehensive3DSRStorage, CTImageStorage, ExplicitVRLittleEndian, SecondaryCaptureImageStorage
from pynetdicom import AE, build_context, evt
from pynetdicom.sop_class import Verification

from mmga.scp.net.association import associate

RESULT_CLASSES = (Comprehensive3DSRStorage, SecondaryCaptureImageStorage)


@contextmanager
def association(port, *, calling="CT", called="MMGA", classes=(CTImageStorage,), syntaxes=(ExplicitVRLittleEndian,)):
    ae = AE(calling)
    ae.requested_contexts = [build_context(sop_class, syntax) for sop_class in classes for syntax in syntaxes]
    with associate(ae, ("127.0.0.1", port), called=called, tls=None, connections=set()) as assoc:
        yield assoc


def store(assoc, images):
    """The status of each, or None where there was no answer."""
    return [assoc.send_c_store(image).get("Status") if assoc.is_established else None for image in images]


class Pacs:
    """``answer(event)`` gives the status of each C-STORE, and ``greet(event)`` runs as an association is asked for."""

    def __init__(self, name="pacs"):
        self.name = name
        self.port = 0
        self.offered = []
        self.stored = []
        self.answer = self.greet = lambda event: 0
        self.server = None
        self.start()

    @property
    def destination(self):
        return {"name": self.name, "ae_title": "PACS", "host": "127.0.0.1", "port": self.port}

    @property
    def reports(self):
        return [result for result in self.stored if result.Modality == "SR"]

    def start(self, classes=RESULT_CLASSES):
        self.stop()
        ae = AE("PACS")
        ae.supported_contexts = [build_context(sop_class) for sop_class in (Verification, *classes)]
        handlers = [
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_REQUESTED, lambda event: self.greet(event)),
            (evt.EVT_CONN_OPEN, lambda event: event.assoc.dul.socket.socket.setsockopt(6, socket.TCP_NODELAY, 1)),
        ]
        self.server = ae.make_server(("127.0.0.1", self.port), evt_handlers=handlers)
        self.server.service_actions = lambda: None  # It would collect garbage every second.
        ae._servers.append(self.server)
        self.port = self.server.server_address[1]
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        if self.server:
            self.server.shutdown()
            self.server = None

    def _store(self, event):
        self.offered.append(event.dataset)
        status = self.answer(event)
        if status in (0, 0xB000):
            self.stored.append(event.dataset)
        return status


def text_of(report):
    return " ".join(str(element.value) for element in report.iterall() if element.keyword == "TextValue")


def cited_by(report):
    """The SOP Instance UID of the report that it replaces, or None."""
    for study in report.get("PredecessorDocumentsSequence", []):
        return study.ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
    return None
