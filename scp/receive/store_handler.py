"""One association's instances: each is kept, discarded or refused."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mmga.common import logs
from mmga.conf.schema import Limits
from mmga.inference.dicom.syntaxes import SOP_CLASSES
from mmga.scp.net.dimse import COMMITMENT, DimseStatus, PresentationContext, StoreResponse
from mmga.scp.net.storage_commitment import MAX_RESULT_BYTES, CommitmentResult
from mmga.scp.storage.data_dir import MB, DataFolder
from mmga.scp.storage.identifiers import HeaderError
from mmga.scp.storage.spool import Instance, Part, Upload

_HEADER_SLACK_BYTES = 256
"""The next slice is seldom shorter than the last by more, so its file seldom has to be cut."""


@dataclass(frozen=True, eq=False)
class AssociationInfo:
    """One association. No two are equal."""

    ae_title: str
    address: str
    watched: bool = True
    """The admin is told when its sender falls silent."""


@dataclass(frozen=True)
class InstanceStored:
    instance: Instance
    association: AssociationInfo | None
    """None for an instance that an earlier run received."""


@dataclass(frozen=True)
class AssociationClosed:
    association: AssociationInfo
    complete: bool
    """It was released, and nothing in it was refused."""


@dataclass(frozen=True)
class WriteFailed:
    """An instance was refused, because it could not be put on the disk."""

    reason: str


ReceiveEvent = InstanceStored | AssociationClosed | WriteFailed | CommitmentResult


class _CommitmentBuffer(NamedTuple):
    """A storage commitment result that is being received."""

    content: bytearray
    transfer_syntax_uid: str


class _StoreRefusedError(Exception):
    def __init__(self, status: DimseStatus, comment: str) -> None:
        self.response = StoreResponse(status, comment)


class StoreHandler:
    """A :class:`~mmga.scp.net.dimse.Receiver` that spools CT, and tells ``post`` once it is safe."""

    def __init__(
        self,
        association: AssociationInfo,
        folder: DataFolder,
        *,
        limits: Limits,
        full_series: Container[str],
        post: Callable[[ReceiveEvent], None],
        into: Path | None = None,
    ) -> None:
        self._association = association
        self._folder = folder
        self._limits = limits
        self._full_series = full_series
        self._post = post
        self._into = into or folder.incoming
        self._upload: Upload | None = None
        self._spare: Part | None = None
        self._kept = 0
        self._last_bytes = 0
        self._commitment: _CommitmentBuffer | None = None
        self._response = StoreResponse()
        self._refusals: set[StoreResponse] = set()

    @property
    def is_spooling(self) -> bool:
        """An instance is being written, and has not been refused."""
        return self._upload is not None

    def begin(self, context: PresentationContext, sop_instance_uid: bytes) -> None:
        """Start a file for a CT instance. An instance of another class is read and not kept."""
        self._discard()
        self._response = StoreResponse()
        if context.sop_class_uid == COMMITMENT:
            self._commitment = _CommitmentBuffer(bytearray(), context.transfer_syntax_uid)
        elif context.sop_class_uid in SOP_CLASSES:
            with self._refusing():
                self._require_room()
                part = self._spare or Part(self._into)
                self._spare = None
                self._upload = Upload(part, context, sop_uid=sop_instance_uid, sender=self._association.ae_title)

    def write(self, fragment: memoryview) -> None:
        """Add a fragment. Raises :class:`ValueError` if a storage commitment result is past its limit."""
        if self._commitment:
            self._commitment.content.extend(fragment)
            if len(self._commitment.content) > MAX_RESULT_BYTES:
                raise ValueError("a storage commitment result is too long")
        if not self._upload:
            return
        with self._refusing():
            size_bytes = self._upload.size_bytes + len(fragment)
            if size_bytes > self._limits.instance_mb * MB:
                raise _StoreRefusedError(
                    DimseStatus.PAST_LIMIT, f"the instance is larger than {self._limits.instance_mb} MB"
                )
            if size_bytes // MB > self._upload.size_bytes // MB:
                self._require_room()
            self._upload.write(fragment)

    def finish(self) -> StoreResponse:
        """The response to the request. A CT instance is on the disk before it gets Success."""
        if self._commitment:
            content, syntax = self._commitment
            self._commitment = None
            try:
                self._post(CommitmentResult.decode(bytes(content), syntax))
            except Exception:  # pydicom has no one class for damage.
                return StoreResponse(DimseStatus.PROCESSING_FAILURE, "the result cannot be read")
        if self._upload:
            with self._refusing():
                sop_uid, header = self._upload.end()
                if header.series_uid in self._full_series:
                    raise _StoreRefusedError(DimseStatus.PAST_LIMIT, too_long(self._limits))
                self._post(InstanceStored(self._upload.keep(sop_uid, header), self._association))
                self._kept += 1
                self._last_bytes = self._upload.size_bytes
                self._upload = None
        return self._response

    def prepare(self) -> None:
        """Make the next file while nobody waits for it, unless each instance may have an association of its own."""
        if self._kept > 1 and not self._spare:
            with suppress(OSError):
                self._spare = Part(self._into, blank_bytes=max(self._last_bytes - _HEADER_SLACK_BYTES, 0))

    def close(self, *, released: bool) -> None:
        """Delete any unfinished file, and post :class:`AssociationClosed`."""
        complete = released and not self._upload and not self._refusals
        self._discard()
        if self._spare:
            self._spare.discard()
        self._post(AssociationClosed(self._association, complete))

    def _require_room(self) -> None:
        if self._folder.is_full(self._limits.min_free_mb):
            raise _StoreRefusedError(DimseStatus.OUT_OF_RESOURCES, "the disk is nearly full")

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except _StoreRefusedError as error:
            self._refuse(error.response)
        except HeaderError as error:
            self._refuse(StoreResponse(DimseStatus.CANNOT_UNDERSTAND, str(error)))
        except OSError as error:
            self._refuse(StoreResponse(DimseStatus.OUT_OF_RESOURCES, logs.describe(error)))
            self._post(WriteFailed(logs.describe(error)))

    def _refuse(self, response: StoreResponse) -> None:
        self._discard()
        self._response = response
        if response not in self._refusals:
            self._refusals.add(response)
            logs.warning("instance refused", sender=self._association.ae_title, reason=response.comment)

    def _discard(self) -> None:
        upload = self._upload
        self._upload = None
        if upload:
            upload.part.discard()


def too_long(limits: Limits) -> str:
    """The reason that is given for a series past ``limits.series_instances``."""
    return f"the series has more than {limits.series_instances} instances"
