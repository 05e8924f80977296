"""An archive that speaks the Study Root Query/Retrieve model (PS3.4 Annex C), on one association at a time."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from io import BytesIO
from typing import Any, Literal

from pydicom import DataElement, Dataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_role, evt
from pynetdicom.association import Association
from pynetdicom.status import STATUS_PENDING, code_to_category

from mmga.common.errors import MmgaError
from mmga.common.plural import counted
from mmga.conf.destinations import DimseDestination
from mmga.conf.settings import Settings
from mmga.inference.dicom.syntaxes import CT_IMAGE, SOP_CLASSES, TRANSFER_SYNTAXES
from mmga.inference.dicom.tags import Tags
from mmga.scp.backfill.archive import FindResponse, Level, Match, Retrieval
from mmga.scp.net import association, tls
from mmga.scp.net.ae import application_entity
from mmga.scp.net.association import require_established
from mmga.scp.net.dimse import DimseStatus
from mmga.scp.net.errors import PeerError
from mmga.scp.workflow.local_import import local_import

FIND = "1.2.840.10008.5.1.4.1.2.2.1"
MOVE = "1.2.840.10008.5.1.4.1.2.2.2"
GET = "1.2.840.10008.5.1.4.1.2.2.3"
_MODELS = {"auto": (FIND, MOVE, GET), "move": (FIND, MOVE), "get": (FIND, GET)}
"""By ``backfill.retrieve``."""
_PLAIN = [ExplicitVRLittleEndian, ImplicitVRLittleEndian]
_BESIDE_CT = (
    uid.SecondaryCaptureImageStorage,
    uid.Comprehensive3DSRStorage,
    uid.ComprehensiveSRStorage,
    uid.EnhancedSRStorage,
    uid.BasicTextSRStorage,
    uid.XRayRadiationDoseSRStorage,
    uid.KeyObjectSelectionDocumentStorage,
    uid.GrayscaleSoftcopyPresentationStateStorage,
    uid.SegmentationStorage,
    uid.EncapsulatedPDFStorage,
    uid.RawDataStorage,
)
"""What a CT series may also hold. A C-GET can only take the classes that it names."""
_CANCELLED = 0xFE00
_DESTINATION_UNKNOWN = 0xA801
_SOME_FAILED_OR_WARNED = 0xB000
_LOW_PRIORITY = 2


class DimseArchive:
    """An :class:`Archive`, which describes its methods."""

    def __init__(self, source: DimseDestination, settings: Settings, *, sender: str) -> None:
        self._sender = sender
        self._source = source
        self._settings = settings
        self._tls = tls.context(settings, server=False) if source.tls else None
        self._open = ExitStack()
        self._assoc: Association | None = None

    @cached_property
    def method(self) -> Literal["C-GET", "C-MOVE"]:
        """C-GET where there is a choice: its images cannot be taken for live ones, and need no open port."""
        contexts = self._association().accepted_contexts
        offered = {str(context.abstract_syntax) for context in contexts}
        if GET in offered and any(context.abstract_syntax == CT_IMAGE and context.as_scp for context in contexts):
            return "C-GET"
        if MOVE in offered:
            return "C-MOVE"
        asked = {"get": "C-GET", "move": "C-MOVE", "auto": "C-GET and C-MOVE"}[self._settings.backfill.retrieve]
        raise MmgaError(f"{self._source.name} refuses {asked}")

    def find(
        self, level: Level, keys: Mapping[str, str], fields: Sequence[str], *, limit: int | None = None
    ) -> FindResponse:
        assoc = self._association()
        status = None
        is_cancelled = False
        matches: list[Match] = []
        request = _identifier(level, dict.fromkeys(fields, "") | dict(keys))
        for response, found in assoc.send_c_find(request, FIND, priority=_LOW_PRIORITY):
            status = response.get("Status")
            if found is not None and not is_cancelled:
                tags = Tags.of(found.values())
                matches.append({keyword: tags.text(keyword) for keyword in fields})
                is_cancelled = len(matches) == limit
                if is_cancelled:
                    assoc.send_c_cancel(1, query_model=FIND)
        if is_cancelled:
            self.release()  # Some archives break off at a cancel that comes after their last match.
            return FindResponse(matches, True)
        if status is None:
            raise PeerError(f"it broke off a C-FIND or did not answer in time: it must let {self._title} query it")
        # Too many matches has no status of its own: archives cancel, warn, or run out of resources.
        if status and not (matches or status == _CANCELLED or status >> 8 in (0xA7, 0xB0)):
            raise PeerError(f"it answered a C-FIND with status 0x{status:04X}")
        return FindResponse(matches, bool(status))

    def retrieve(self, study_uid: str, series_uid: str) -> Retrieval:
        request = _identifier("SERIES", {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid})
        assoc = self._association()
        if self.method == "C-MOVE":
            return self._outcome(assoc.send_c_move(request, self._title, MOVE, priority=_LOW_PRIORITY))
        refusals = []
        with local_import(self._settings, sender=self._sender, origin=self._source.name, watched=False) as session:

            def store(event: evt.Event) -> int:
                answer = session.store(BytesIO(event.encoded_dataset()))
                if answer.status is not DimseStatus.SUCCESS:
                    refusals.append(f"the node refused an instance: {answer.comment}")
                return int(answer.status)

            assoc.bind(evt.EVT_C_STORE, store)
            outcome = self._outcome(assoc.send_c_get(request, GET, priority=_LOW_PRIORITY))
        return outcome._replace(error=refusals[0]) if refusals else outcome

    def _outcome(self, responses: Iterable[tuple[Dataset, Dataset | None]]) -> Retrieval:
        last = Dataset()
        for response, _ in responses:
            last = response
        status = last.get("Status")
        failed = last.get("NumberOfFailedSuboperations") or 0
        count = sum(last.get(f"NumberOf{kind}Suboperations") or 0 for kind in ("Completed", "Warning"))
        if status is None or code_to_category(status) == STATUS_PENDING:
            return Retrieval(0, f"it broke off the {self.method} or did not answer in time", has_ended=False)
        if status in (DimseStatus.SUCCESS, _SOME_FAILED_OR_WARNED) and not failed:
            return Retrieval(count)
        error = f"it answered the {self.method} with status 0x{status:04X}, after {counted(count, 'instance')}"
        if self.method == "C-MOVE" and not count:
            error += f": it must know the address and port of {self._title}, and be among [[senders]]"
        return Retrieval(count, error, is_fatal=status == _DESTINATION_UNKNOWN)

    def release(self) -> None:
        self._assoc = None
        self._open.close()

    @property
    def _title(self) -> str:
        return self._settings.node.ae_title

    def _association(self) -> Association:
        if self._assoc and self._assoc.is_established:
            return self._assoc
        self.release()
        peer = self._source
        ae = application_entity(self._settings)
        choice = self._settings.backfill.retrieve
        for model in _MODELS[choice]:
            ae.add_requested_context(model, _PLAIN)
        stored = () if choice == "move" else (*SOP_CLASSES, *_BESIDE_CT)
        for sop_class in stored:  # For CT a context to each syntax, so that the archive can send what it holds.
            for syntax in TRANSFER_SYNTAXES if sop_class in SOP_CLASSES else [_PLAIN]:
                ae.add_requested_context(sop_class, syntax)
        roles = [build_role(sop_class, scp_role=True) for sop_class in stored]
        options: dict[str, Any] = {"called": peer.ae_title, "ext_neg": roles, "max_pdu": association.MAX_PDU_BYTES}
        opening = association.associate(ae, (peer.host, peer.port), tls=self._tls, connections=set(), **options)
        assoc = self._open.enter_context(opening)
        require_established(assoc, peer, [FIND])
        if all(context.abstract_syntax != FIND for context in assoc.accepted_contexts):
            raise PeerError(f"it refuses Study Root C-FIND: it must let {self._title} query it")
        self._assoc = assoc
        return assoc


def _identifier(level: Level, keys: Mapping[str, str]) -> Dataset:
    request = Dataset()
    request.QueryRetrieveLevel = level
    if not "".join(keys.values()).isascii():
        request.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        request.add(DataElement(keyword, dictionary_VR(keyword), value or None, validation_mode=config.IGNORE))
    return request
