"""Source slices in the form that highdicom takes.

highdicom wants whole, conformant headers, and in most objects it cannot cite a single frame. So it is given a clean
single-frame stand-in for each slice, and the true citations are put into what it builds.
"""

from collections.abc import Sequence

from pydicom import Dataset
from pydicom.uid import CTImageStorage
from pydicom.valuerep import format_number_as_ds

from mmga.sr_writer.slice_reference import SliceFacts
from mmga.sr_writer.source import evidence

_CITING_WHOLE_INSTANCES = {"ReferencedInstanceSequence", "CurrentRequestedProcedureEvidenceSequence"}


def decimals(*values: float) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]


class SourceDatasets:
    def __init__(self, slices: Sequence[SliceFacts], *, study_uid: str) -> None:
        self._slices = {f"2.25.{number}": facts for number, facts in enumerate(slices, start=1)}
        self.images = [_stand_in(facts, study_uid=study_uid, uid=uid) for uid, facts in self._slices.items()]

    def cite_sources(self, result: Dataset, *, frames: bool = True) -> None:
        """Turn each citation of a stand-in into one of its source. The frames of an instance share one item."""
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
            facts = self._slices[item.ReferencedSOPInstanceUID]
            uid = facts["sop_instance_uid"]
            item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = facts["sop_class_uid"], uid
            first_items.setdefault(uid, item)
            if frames and facts["frame"]:
                numbers.setdefault(uid, []).append(facts["frame"])
        for uid, cited in numbers.items():
            first_items[uid].ReferencedFrameNumber = sorted(cited)
        return list(first_items.values())


def _stand_in(facts: SliceFacts, *, study_uid: str, uid: str) -> Dataset:
    image = evidence(
        study_uid=study_uid, series_uid=facts["series_uid"], sop_class_uid=CTImageStorage, sop_instance_uid=uid
    )
    image.Modality = "CT"
    image.Rows, image.Columns = facts["rows"], facts["columns"]
    image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
    image.PixelSpacing = decimals(facts["row_spacing_mm"], facts["column_spacing_mm"])
    return image
