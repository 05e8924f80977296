"""Storage commitment's request and its answer (PS3.4 Annex J)."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from io import BytesIO
from typing import Self

from pydicom import Dataset
from pydicom.uid import ImplicitVRLittleEndian
from pynetdicom.dsutils import decode

INSTANCE = "1.2.840.10008.1.20.1.1"
MAX_RESULT_BYTES = 1 << 20


def transaction_uid(root: str) -> str:
    """New for each request, under its delivery's root, so that a late answer to an earlier request still counts."""
    return f"{root}.{1 + secrets.randbelow(10**12)}"


def request(transaction: str, instances: Iterable[tuple[str, str]]) -> Dataset:
    """The N-ACTION data set under the UID ``transaction``. ``instances`` are pairs of SOP Class and Instance UID."""
    action = Dataset()
    action.TransactionUID = transaction
    action.ReferencedSOPSequence = []
    for sop_class, sop_uid in instances:
        item = Dataset()
        item.ReferencedSOPClassUID = sop_class
        item.ReferencedSOPInstanceUID = sop_uid
        action.ReferencedSOPSequence.append(item)
    return action


@dataclass(frozen=True)
class CommitmentResult:
    """What an archive has taken responsibility for."""

    root: str
    """Of its Transaction UID."""
    committed: frozenset[str]
    reasons: tuple[int, ...]
    """Why it failed to commit others."""

    @classmethod
    def of(cls, report: Dataset) -> Self:
        """From the event information of an N-EVENT-REPORT. An instance that is in both of its lists has failed."""
        kept = report.get("ReferencedSOPSequence") or ()
        failed = report.get("FailedSOPSequence") or ()
        kept_uids = {str(item.ReferencedSOPInstanceUID) for item in kept}
        failed_uids = {str(item.ReferencedSOPInstanceUID) for item in failed}
        reasons = tuple(sorted({int(item.get("FailureReason") or 0) for item in failed}))
        root = str(report.TransactionUID).rpartition(".")[0]
        return cls(root, frozenset(kept_uids - failed_uids), reasons)

    @classmethod
    def decode(cls, content: bytes, transfer_syntax_uid: str) -> Self:
        """As :meth:`of`, from the encoded data set. Raises whatever pydicom does if it is damaged."""
        return cls.of(decode(BytesIO(content), transfer_syntax_uid == ImplicitVRLittleEndian, True))
