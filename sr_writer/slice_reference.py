"""What it takes to cite a source slice and to draw on it, even when its file is gone."""

import math

from typing_extensions import TypedDict  # Before Python 3.12, pydantic reads only this one.

from mmga.inference.data.study import Slice
from mmga.inference.dicom.slices import DicomSlice


class SliceFacts(TypedDict):
    """Plain values, since the ledger stores them as JSON."""

    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str
    frame: int | None
    rows: int
    columns: int
    row_spacing_mm: float
    column_spacing_mm: float
    slope: float
    intercept: float


def facts_of(source: Slice) -> SliceFacts:
    image, plane = source.image, source.plane
    # A slice that is not from a file holds its HU as they are.
    slope, intercept = (source.rescale.slope, source.rescale.intercept) if isinstance(source, DicomSlice) else (1, 0)
    return SliceFacts(
        series_uid=image.series_uid,
        sop_class_uid=image.sop_class_uid,
        sop_instance_uid=image.sop_instance_uid,
        frame=image.frame,
        rows=plane.rows,
        columns=plane.columns,
        row_spacing_mm=round(math.hypot(*plane.row_step_mm), 6),
        column_spacing_mm=round(math.hypot(*plane.column_step_mm), 6),
        slope=slope,
        intercept=intercept,
    )
