"""Reports by C-STORE, with storage commitment where it is wanted."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydicom import Dataset
from pydicom.filereader import read_file_meta_info
from pydicom.uid import Comprehensive3DSRStorage, ComprehensiveSRStorage
from pydicom.uid import ExplicitVRLittleEndian as Explicit
from pydicom.uid import ImplicitVRLittleEndian as Implicit
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from mmga.conf.destinations import DimseDestination
from mmga.conf.settings import Settings
from mmga.scp.net import association, storage_commitment, tls
from mmga.scp.net.ae import VERIFICATION, application_entity
from mmga.scp.net.association import refusal_of, require_established
from mmga.scp.net.dimse import COMMITMENT, DimseStatus
from mmga.scp.net.errors import FailureCause, PeerError
from mmga.scp.send.delivery import DeliveryAttempt, store_each
from mmga.sr_writer.sop_classes import SOP_CLASS

LINGER_S = 2
"""How long an association stays open for the answer to storage commitment, which may also come on a new one."""
_NO_ANSWER = "it broke off or did not answer in time"


class StoreScu:
    """The :class:`~mmga.scp.send.delivery.Transport` for a DIMSE destination, with an association for each attempt."""

    def __init__(self, destination: DimseDestination, settings: Settings) -> None:
        self._destination = destination
        self._settings = settings
        self._tls = tls.context(settings, server=False) if destination.tls else None
        self._connections: set[socket.socket] = set()

    def deliver(self, attempt: DeliveryAttempt) -> None:
        classes = {path: read_file_meta_info(path).MediaStorageSOPClassUID for path in attempt.paths}
        with self._associate({classes[path] for path in attempt.lacking}) as assoc:

            def store(result: Dataset) -> int | None:
                if result.SOPClassUID not in _accepted(assoc):
                    return DimseStatus.CLASS_NOT_SUPPORTED
                attempt.mark_sending()
                status = assoc.send_c_store(result).get("Status") if assoc.is_established else None
                if status is None:
                    raise PeerError(_NO_ANSWER, FailureCause.NO_ANSWER)
                return None if code_to_category(status) in (STATUS_SUCCESS, STATUS_WARNING) else int(status)

            store_each(attempt, store)
            if attempt.transaction_uid:
                held: list[tuple[str, str]] = []
                for path, sop_class in classes.items():
                    if attempt.plain_uid and sop_class == Comprehensive3DSRStorage:
                        held.append((ComprehensiveSRStorage, attempt.plain_uid))
                    else:
                        held.append((sop_class, path.stem))
                _ask_commitment(assoc, storage_commitment.request(attempt.transaction_uid, held), attempt)

    def probe(self) -> str:
        peer = self._destination
        needed = [VERIFICATION, *(SOP_CLASS[kind] for kind in peer.objects)]
        notes = ""
        with self._associate(needed) as assoc:
            accepted = _accepted(assoc)
            if Comprehensive3DSRStorage not in accepted and ComprehensiveSRStorage in accepted:
                accepted.add(Comprehensive3DSRStorage)
                notes += ", with the SR as Comprehensive SR"
            if peer.storage_commitment:
                needed.append(COMMITMENT)
                notes += ", and offers storage commitment"
            refused = [sop_class for sop_class in needed if sop_class not in accepted]
            if refused:
                raise refusal_of(refused)
            if assoc.send_c_echo().get("Status") != DimseStatus.SUCCESS:
                raise PeerError("it does not answer C-ECHO")
        return f"{peer.ae_title} answers C-ECHO, and takes {', '.join(peer.objects)}{notes}"

    @contextmanager
    def _associate(self, sop_classes: Iterable[str]) -> Iterator[Association]:
        peer = self._destination
        ae = application_entity(self._settings)
        wanted = set(sop_classes)
        if peer.storage_commitment:
            wanted.add(COMMITMENT)
        needed = sorted(wanted)
        for sop_class in needed:
            ae.add_requested_context(sop_class, [Explicit, Implicit])
        if Comprehensive3DSRStorage in needed:
            ae.add_requested_context(ComprehensiveSRStorage, [Explicit, Implicit])
        address = (peer.host, peer.port)
        with association.associate(
            ae, address, called=peer.ae_title, tls=self._tls, connections=self._connections
        ) as assoc:
            require_established(assoc, peer, needed)
            yield assoc

    def close(self) -> None:
        association.cut(self._connections)


def _ask_commitment(assoc: Association, request: Dataset, attempt: DeliveryAttempt) -> None:
    def take_commitment(event: evt.Event) -> tuple[int, None]:
        attempt.commitments.append(storage_commitment.CommitmentResult.of(event.event_information))
        attempt.answered.set()
        return DimseStatus.SUCCESS, None

    if COMMITMENT not in _accepted(assoc):
        raise PeerError(str(refusal_of([COMMITMENT])), FailureCause.NOT_COMMITTED)
    if not assoc.is_established:
        raise PeerError(_NO_ANSWER, FailureCause.NO_ANSWER)
    assoc.bind(evt.EVT_N_EVENT_REPORT, take_commitment)
    status = assoc.send_n_action(request, 1, COMMITMENT, storage_commitment.INSTANCE)[0].get("Status")
    if status is None:
        raise PeerError(_NO_ANSWER, FailureCause.NO_ANSWER)
    if status != DimseStatus.SUCCESS:
        raise PeerError(f"it refused to commit, with status 0x{status:04X}", FailureCause.NOT_COMMITTED)
    attempt.answered.wait(LINGER_S)


def _accepted(assoc: Association) -> set[str]:
    return {str(context.abstract_syntax) for context in assoc.accepted_contexts}
