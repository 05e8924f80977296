"""Reading result objects as a PACS or a viewer would."""

import io

import numpy as np
import pydicom


def stored(dataset):
    """The object as it is after a trip through a file."""
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return pydicom.dcmread(io.BytesIO(file.getvalue()))


def descendants(item):
    for child in item.get("ContentSequence", []):
        yield child
        yield from descendants(child)


def named(item, meaning):
    """The content items below ``item`` with this concept name."""
    return [each for each in descendants(item) if each.ConceptNameCodeSequence[0].CodeMeaning == meaning]


def texts(report, meaning):
    return [item.TextValue for item in named(report, meaning) if item.ValueType == "TEXT"]


def code(item):
    return item.ConceptCodeSequence[0].CodeValue


def flags(report):
    """The coded verdicts: {"left": "Present", "right": "Absent"}."""
    return {
        side: named(report, f"Flag on the {side} adrenal gland")[0].ConceptCodeSequence[0].CodeMeaning
        for side in ("left", "right")
    }


def boxes(report):
    """For each laterality, the cited image and x0, y0, x1, y1 in its pixels."""
    found = {}
    for group in named(report, "Measurement Group"):
        for region in named(group, "Image Region"):
            points = np.reshape(region.GraphicData, (-1, 2))
            side = named(group, "Laterality")[0].ConceptCodeSequence[0].CodeMeaning.lower()
            found[side] = region.ContentSequence[0].ReferencedSOPSequence[0], (*points.min(0), *points.max(0))
    return found
