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
    """``instances`` are SOP Class and Instance UIDs."""
    action = Dataset()
    action.TransactionUID, action.ReferencedSOPSequence = transaction, []
    for sop_class, sop_uid in instances:
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class, sop_uid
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
        kept, failed = (report.get(keyword) or () for keyword in ("ReferencedSOPSequence", "FailedSOPSequence"))
        kept_uids, failed_uids = ({str(item.ReferencedSOPInstanceUID) for item in items} for items in (kept, failed))
        reasons = tuple(sorted({int(item.get("FailureReason") or 0) for item in failed}))
        return cls(str(report.TransactionUID).rpartition(".")[0], frozenset(kept_uids - failed_uids), reasons)

    @classmethod
    def decode(cls, content: bytes, transfer_syntax_uid: str) -> Self:
        return cls.of(decode(BytesIO(content), transfer_syntax_uid == ImplicitVRLittleEndian, True))
