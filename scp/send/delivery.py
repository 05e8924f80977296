"""One attempt to deliver a report, and what every transport must do with it."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pydicom import Dataset
from pydicom.uid import Comprehensive3DSRStorage

from mmga.common import logs
from mmga.scp.net.association import refusal_of
from mmga.scp.net.dimse import DimseStatus
from mmga.scp.net.errors import FailureCause, PeerError
from mmga.scp.net.storage_commitment import CommitmentResult
from mmga.scp.policy.report_variant import ReportVariant
from mmga.sr_writer.comprehensive_sr import as_comprehensive
from mmga.sr_writer.source import read_result

DUPLICATE = 0x0111
"""The peer has this instance already, as after a try whose answer was lost (PS3.7 Annex C)."""


@dataclass
class DeliveryAttempt:
    """A report for one destination. A transport notes its progress here."""

    paths: list[Path]
    label: Path
    """Where they go within a folder destination."""
    variant: ReportVariant
    issued_at: float
    retracts: Mapping[str, str] | None = None
    """For HL7: the report is not sent, but taken back from the order that these attributes name."""
    stored: list[str] = field(default_factory=list)
    """The names of those that the destination has acknowledged, in this try or an earlier one."""
    plain_uid: str | None = None
    """Of the Comprehensive SR that it took in place of the 3D one."""
    transaction_uid: str | None = None
    """Under which storage commitment is to be asked."""
    commitments: list[CommitmentResult] = field(default_factory=list)
    answered: threading.Event = field(default_factory=threading.Event)
    """A storage commitment result has come, on whichever association."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    may_have_been_sent: bool = False
    study_files: frozenset[str] = frozenset()
    """The names of the files of all the study's reports, by which a folder is known to be that study's."""

    @property
    def lacking(self) -> list[Path]:
        """The files that the destination has not acknowledged."""
        return [path for path in self.paths if path.name not in self.stored]

    def mark_sending(self) -> None:
        """Call before each file is sent. Raises :class:`PeerError` if the attempt was cancelled."""
        if self.cancelled.is_set():
            raise PeerError("the report was replaced on the way")
        self.may_have_been_sent = True


class Transport(Protocol):
    """Sends to one destination."""

    def deliver(self, attempt: DeliveryAttempt) -> None:
        """Raise :class:`PeerError` or :class:`OSError` unless every file is stored."""

    def probe(self) -> str:
        """Try the destination, and leave nothing there. Says what was shown, or raises as :meth:`deliver` does."""

    def close(self) -> None:
        """Break off what is under way."""


def store_each(attempt: DeliveryAttempt, store: Callable[[Dataset], int | None]) -> None:
    """Offer all that is lacking, so that one refused object keeps back no other.

    ``store`` gives the code of its failure, or None if the object was stored. A 3D SR that is refused is offered again
    as a Comprehensive SR. Raises :class:`PeerError` for the first refusal.
    """
    errors = []
    for path in attempt.lacking:
        result = read_result(path)
        is_3d_sr = result.SOPClassUID == Comprehensive3DSRStorage
        failure = store(result)
        plain_uid = None
        if failure == DimseStatus.CLASS_NOT_SUPPORTED and is_3d_sr:
            plain = as_comprehensive(result)
            plain_uid = str(plain.SOPInstanceUID)
            failure = store(plain)
        if failure is None or failure == DUPLICATE:
            attempt.stored.append(path.name)
            if is_3d_sr:
                attempt.plain_uid = plain_uid
        elif failure == DimseStatus.CLASS_NOT_SUPPORTED:
            errors.append(refusal_of([result.SOPClassUID]))
        else:
            is_full = failure & 0xFF00 == DimseStatus.OUT_OF_RESOURCES
            cause = FailureCause.FULL if is_full else FailureCause.REFUSED
            errors.append(PeerError(f"it answered with status 0x{failure:04X}", cause))
    if errors:
        raise errors[0]


def explain(error: BaseException) -> str:
    """Why an attempt failed, in words that name no patient."""
    return error.cause.describe(str(error)) if isinstance(error, PeerError) else logs.describe(error)
