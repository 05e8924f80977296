"""The SR for a peer that refuses Comprehensive 3D SR. Needs only pydicom, so the node's own process can call it."""

from copy import deepcopy

from pydicom import Dataset
from pydicom.uid import UID, Comprehensive3DSRStorage, ComprehensiveSRStorage

from mmga.inference.dicom.identity import derived_uid


def as_comprehensive(sr: Dataset) -> Dataset:
    """A copy of one of mmga's reports as a Comprehensive SR (PS3.3 A.35.3), which is the same at every call.

    The content needs no change, since a report holds only 2D coordinates. Another class makes another instance, so the
    copy has UIDs of its own. It cites the like copy of its predecessor: that is the one that such a peer was sent.
    Raises ``ValueError`` for an object of another class.
    """
    if sr.SOPClassUID != Comprehensive3DSRStorage:
        raise ValueError(f"not a Comprehensive 3D SR: its class is {sr.SOPClassUID}")
    plain = deepcopy(sr)
    plain.SOPClassUID = plain.file_meta.MediaStorageSOPClassUID = ComprehensiveSRStorage
    plain.SOPInstanceUID = plain.file_meta.MediaStorageSOPInstanceUID = _uid_of_copy(sr.SOPInstanceUID)
    plain.SeriesInstanceUID = _uid_of_copy(sr.SeriesInstanceUID)
    for study in plain.get("PredecessorDocumentsSequence", []):
        for series in study.ReferencedSeriesSequence:
            series.SeriesInstanceUID = _uid_of_copy(series.SeriesInstanceUID)
            for instance in series.ReferencedSOPSequence:
                instance.ReferencedSOPClassUID = ComprehensiveSRStorage
                instance.ReferencedSOPInstanceUID = _uid_of_copy(instance.ReferencedSOPInstanceUID)
    return plain


def _uid_of_copy(uid: str) -> UID:
    """Peers hold these UIDs, and later reports cite them: the rule must never change."""
    return UID(derived_uid(str(uid), "Comprehensive SR"))
