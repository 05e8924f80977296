"""STOW-RS in (PS3.18 section 10.5). A request stands for an association, and its end for the release."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

from anyio import CapacityLimiter, from_thread, move_on_after, to_thread
from fastapi import APIRouter, HTTPException, Request, Response
from pydicom import Dataset
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect

from mmga.admin.console.web.dependencies import SenderDep, SiteDep
from mmga.admin.console.web.openapi import BEARER
from mmga.conf.settings import Settings
from mmga.scp.net.dimse import DimseStatus
from mmga.scp.storage.data_dir import MB, DataFolder
from mmga.scp.storage.identifiers import META_BYTES, HeaderError, read_header, read_meta
from mmga.scp.workflow.local_import import ImportSession, StoreResult, local_import

router = APIRouter(prefix="/dicom-web", tags=["DICOMweb"], dependencies=[BEARER])
_IN_MEMORY_BYTES = 4 * MB
_MOST_PARTS = 20_000
"""The answer lists each, so they are held until the end."""
_UPLOADS = CapacityLimiter(16)
"""Threads of their own, so that slow senders hold up no page."""


@router.post("/studies", response_class=Response)
async def store_instances(request: Request, site: SiteDep, me: SenderDep) -> Response:
    """Store CT by STOW-RS, as multipart/related with type application/dicom. For sender and admin tokens."""
    return await _store(request, site.settings, sender=me.name, study_uid=None)


@router.post("/studies/{study_uid}", response_class=Response)
async def store_in_study(request: Request, site: SiteDep, me: SenderDep, study_uid: str) -> Response:
    """The same, refusing instances of any other study."""
    return await _store(request, site.settings, sender=me.name, study_uid=study_uid)


async def _store(request: Request, settings: Settings, *, sender: str, study_uid: str | None) -> Response:
    kind, options = parse_options_header(request.headers.get("content-type"))
    inner = options.get(b"type", b"application/dicom").lower()
    if kind.lower() != b"multipart/related" or inner != b"application/dicom" or not options.get(b"boundary"):
        raise HTTPException(415, 'send multipart/related, with type="application/dicom" and a boundary')
    stream = request.stream()

    async def next_chunk() -> bytes | None:
        with move_on_after(settings.timing.idle_timeout_s):
            return await anext(stream, None)
        return None

    def take() -> list[StoreResult]:
        with local_import(settings, sender=sender, origin=f"{request.state.address} by STOW-RS") as session:
            upload = _Upload(session, settings, study_uid)
            upload.read(iter(lambda: from_thread.run(next_chunk), None), options[b"boundary"])
            return upload.answers

    return _response(await to_thread.run_sync(take, limiter=_UPLOADS))


class _Upload:
    """Holds one part at a time: in memory, or if it is large in a file with no name, in the data folder."""

    def __init__(self, session: ImportSession, settings: Settings, study_uid: str | None) -> None:
        self._session = session
        self._limits = settings.limits
        self._study_uid = study_uid
        self._folder = DataFolder(settings.node.data_dir)
        self._ended = False
        self.answers: list[StoreResult] = []

    def read(self, chunks: Iterator[bytes], boundary: bytes) -> None:
        """A body that breaks off is an abort: the parts before it stay."""
        with SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(self._folder.root)) as self._part:
            try:
                parser = MultipartParser(
                    boundary, {"on_part_data": self._write, "on_part_end": self._finish, "on_end": self._end}
                )
                for chunk in chunks:
                    parser.write(chunk)
            except (FormParserError, ClientDisconnect):
                self._ended = False
        if not (self._ended and self.answers):
            raise HTTPException(400, "the body is empty, cut short or not multipart")

    def _write(self, data: bytes, start: int, end: int) -> None:
        size_bytes = self._part.tell() + end - start
        if size_bytes > self._limits.instance_mb * MB:
            raise HTTPException(413, f"an instance is larger than {self._limits.instance_mb} MB")
        if size_bytes > _IN_MEMORY_BYTES and self._folder.is_full(self._limits.min_free_mb):
            raise HTTPException(503, "the disk is nearly full")
        self._part.write(data[start:end])

    def _finish(self) -> None:
        if len(self.answers) == _MOST_PARTS:
            raise HTTPException(413, f"a request takes up to {_MOST_PARTS} instances")
        self._part.seek(0)
        self.answers.append(self._refuse_other_study() or self._session.store(cast(BinaryIO, self._part)))
        self._part.seek(0)
        self._part.truncate()

    def _refuse_other_study(self) -> StoreResult | None:
        """The refusal of an instance that is not of the study which the address names.

        It is read as the node reads it, so a deflated one is not inflated whole, and damage is left to the session.
        """
        if self._study_uid is None:
            return None
        head = self._part.read(META_BYTES)
        self._part.rollover()
        self._part.flush()
        self._part.seek(0)
        try:
            meta = read_meta(head)
            syntax = meta.transfer_syntax_uid
            sop_uid, header = read_header(self._part.fileno(), offset=meta.end, transfer_syntax_uid=syntax)
        except HeaderError:
            return None
        is_ours = header.study_uid == self._study_uid
        return None if is_ours else StoreResult(DimseStatus.PROCESSING_FAILURE, "", meta.sop_class_uid, sop_uid)

    def _end(self) -> None:
        self._ended = True


def _response(answers: list[StoreResult]) -> Response:
    """PS3.18 table 10.5.3-1 and Annex I. A refusal for want of room is a 503, which senders try again."""
    result = Dataset()
    for answer in answers:
        item = Dataset()
        if answer.sop_instance_uid:
            item.ReferencedSOPClassUID = answer.sop_class_uid
            item.ReferencedSOPInstanceUID = answer.sop_instance_uid
        if answer.status is DimseStatus.SUCCESS:
            sequence = "ReferencedSOPSequence"
        else:
            item.FailureReason = int(answer.status)
            sequence = "FailedSOPSequence" if answer.sop_instance_uid else "OtherFailuresSequence"
        result.setdefault(sequence, []).value.append(item)
    statuses = {answer.status for answer in answers}
    if DimseStatus.OUT_OF_RESOURCES in statuses:
        code = 503
    elif statuses == {DimseStatus.SUCCESS}:
        code = 200
    elif DimseStatus.SUCCESS in statuses:
        code = 202
    else:
        code = 409
    return Response(result.to_json(), code, media_type="application/dicom+json")
