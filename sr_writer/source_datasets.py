"""Source slices in the form that highdicom takes.

highdicom wants whole, conformant headers, and in most objects it cannot cite a single frame. So it is given a clean
single-frame placeholder for each slice, and the true citations are put into what it builds.
"""

from collections.abc import Iterable, Sequence

from pydicom import Dataset
from pydicom.uid import CTImageStorage
from pydicom.valuerep import format_number_as_ds

from mmga.sr_writer.source import evidence
from mmga.sr_writer.source_slice import SourceSlice

_CITING_WHOLE_INSTANCES = {"ReferencedInstanceSequence", "CurrentRequestedProcedureEvidenceSequence"}


def decimals(*values: float) -> list[str]:
    """Give numbers as Decimal Strings, which hold at most 16 characters."""
    return [format_number_as_ds(float(value)) for value in values]


def each_once(slices: Iterable[SourceSlice]) -> list[SourceSlice]:
    """Give them without repeats of the same instance and frame."""
    by_image = {(each["sop_instance_uid"], each["frame"]): each for each in slices}
    return list(by_image.values())


class SourceDatasets:
    """A placeholder for each source slice, in ``images``. Build with them, then call :meth:`cite_sources`."""

    def __init__(self, slices: Sequence[SourceSlice], *, study_uid: str) -> None:
        self._slices = {f"2.25.{number}": source_slice for number, source_slice in enumerate(slices, start=1)}
        self.images = [
            _placeholder(source_slice, study_uid=study_uid, uid=uid) for uid, source_slice in self._slices.items()
        ]

    def cite_sources(self, result: Dataset, *, frames: bool = True) -> None:
        """Turn each citation of a placeholder into one of its source. The frames of an instance share one item."""
        for element in result:
            if element.VR != "SQ" or not element.value:
                continue
            by_frame = frames and element.keyword not in _CITING_WHOLE_INSTANCES
            if element.value[0].get("ReferencedSOPInstanceUID") in self._slices:
                element.value = self._true_citations(element.value, frames=by_frame)
            else:
                for item in element.value:
                    self.cite_sources(item, frames=by_frame)

    def _true_citations(self, items: Sequence[Dataset], *, frames: bool) -> list[Dataset]:
        first_items: dict[str, Dataset] = {}
        numbers: dict[str, list[int]] = {}
        for item in items:
            source_slice = self._slices[item.ReferencedSOPInstanceUID]
            uid = source_slice["sop_instance_uid"]
            item.ReferencedSOPClassUID = source_slice["sop_class_uid"]
            item.ReferencedSOPInstanceUID = uid
            first_items.setdefault(uid, item)
            if frames and source_slice["frame"]:
                numbers.setdefault(uid, []).append(source_slice["frame"])
        for uid, cited in numbers.items():
            first_items[uid].ReferencedFrameNumber = sorted(cited)
        return list(first_items.values())


def _placeholder(source_slice: SourceSlice, *, study_uid: str, uid: str) -> Dataset:
    image = evidence(
        study_uid=study_uid, series_uid=source_slice["series_uid"], sop_class_uid=CTImageStorage, sop_instance_uid=uid
    )
    image.Modality = "CT"
    image.Rows = source_slice["rows"]
    image.Columns = source_slice["columns"]
    image.SamplesPerPixel = 1
    image.PhotometricInterpretation = "MONOCHROME2"
    image.PixelSpacing = decimals(source_slice["row_spacing_mm"], source_slice["column_spacing_mm"])
    return image
