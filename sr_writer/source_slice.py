"""What it takes to cite a source slice and to draw on it, even when its file is gone."""

import math

from typing_extensions import TypedDict  # Before Python 3.12, pydantic reads only this one.

from mmga.inference.data.study import Slice
from mmga.inference.dicom.slices import DicomSlice


class SourceSlice(TypedDict):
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


def describe_slice(source: Slice) -> SourceSlice:
    """Give the values that cite this slice and say how it is displayed."""
    image = source.image
    plane = source.plane
    rescale = source.rescale if isinstance(source, DicomSlice) else None  # One from memory holds its HU as they are.
    return SourceSlice(
        series_uid=image.series_uid,
        sop_class_uid=image.sop_class_uid,
        sop_instance_uid=image.sop_instance_uid,
        frame=image.frame,
        rows=plane.rows,
        columns=plane.columns,
        row_spacing_mm=round(math.hypot(*plane.row_step_mm), 6),
        column_spacing_mm=round(math.hypot(*plane.column_step_mm), 6),
        slope=rescale.slope if rescale else 1,
        intercept=rescale.intercept if rescale else 0,
    )
