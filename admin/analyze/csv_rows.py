"""``mmga analyze --csv``: a flat row for each study."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from mmga.admin.analyze.identifiers import StudyIdentifiers
from mmga.common.csv_files import PrivateCsv
from mmga.inference.data.findings import Algorithm, Side

_CORNERS = ("x0", "y0", "x1", "y1")
_OF_A_SIDE = (
    *("verdict", "score", "reason", "seen_share", "orientation_conflict", "series_uid", "sop_instance_uid", "frame"),
    *_CORNERS,
    *("long_axis_mm", "short_axis_mm", "craniocaudal_mm", "at_least_mm", "volume_ml", "second_lesion_mm"),
    *("mean_hu", "deviation_hu", "fat_share", "thickening", "unmeasured", "contrast", "suggestion", "gland_ml"),
)
_COLUMNS = (
    *("study_uid", "accession", "patient_id", "issuer", "study_date", "folder", "source", "verdict", "score", "reason"),
    *(f"{side}_{name}" for side in Side for name in _OF_A_SIDE),
    *("operating_point", "threshold", "bundle", "report"),
)
TABLE = PrivateCsv(_COLUMNS, "CSV from mmga analyze")


def flat_row(record: Mapping[str, Any], identifiers: StudyIdentifiers, algorithm: Algorithm) -> dict[str, object]:
    """Return the row for a study's JSON ``record``."""
    row = {**record, **asdict(identifiers), "bundle": algorithm.bundle_hash, "report": next(iter(record["files"]), "")}
    for side, values in record["sides"].items():
        cells = dict(values)
        cells |= zip(_CORNERS, values["box"] or (), strict=False)
        cells["suggestion"] = values["suggestion"] and values["suggestion"]["category"]
        cells["second_lesion_mm"] = values["second_lesion"] and values["second_lesion"]["long_axis_mm"]
        row |= {f"{side}_{name}": cell for name, cell in cells.items()}
    return {column: row.get(column) for column in _COLUMNS}
