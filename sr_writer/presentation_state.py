"""The box on the original CT: Grayscale Softcopy Presentation States (PS3.3 A.33.1)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from highdicom import ModalityLUTTransformation, pr
from highdicom.color import CIELabColor
from pydicom import Dataset
from pydicom.uid import generate_uid

from mmga.inference.data.findings import BoxedSlice, Side, StudyFindings
from mmga.inference.data.geometry import Box
from mmga.sr_writer import wording
from mmga.sr_writer.canvas import YELLOW
from mmga.sr_writer.equipment import SERIAL_NUMBER, SERIES_DESCRIPTIONS
from mmga.sr_writer.measurement_groups import corners
from mmga.sr_writer.objects import common_arguments
from mmga.sr_writer.predecessor import PredecessorDocument
from mmga.sr_writer.slice_reference import SliceFacts, facts_of
from mmga.sr_writer.source_datasets import SourceDatasets, decimals
from mmga.sr_writer.view import LEVEL_HU, WIDTH_HU

# In shares of the display: at its edges, far from the glands, and clear of the corners that viewers write in.
_TEXT_AT = {Side.LEFT: (0.15, 0.01, 0.85, 0.07), Side.RIGHT: (0.15, 0.07, 0.85, 0.13)}
_NOTICE_AT = (0.15, 0.93, 0.85, 0.99)
_OWN_TO_A_SLICE = ("sop_instance_uid", "frame")


@dataclass(frozen=True)
class _Annotation:
    on: SliceFacts
    side: Side
    text: str
    box_px: Box | None = None


def presentation_states(
    findings: StudyFindings, *, series_number: int, replaces: PredecessorDocument | None
) -> list[Dataset]:
    """One for all slices that are displayed alike: a state overrides its images' rescale with a single one."""
    alike: dict[tuple[object, ...], list[_Annotation]] = {}
    for mark in _marks(findings, replaces):
        display = tuple(value for name, value in sorted(mark.on.items()) if name not in _OWN_TO_A_SLICE)
        alike.setdefault(display, []).append(mark)
    series_uid = generate_uid(None)
    return [
        _state(findings, marks, series_uid=series_uid, series_number=series_number, instance_number=number)
        for number, marks in enumerate(alike.values(), start=1)
    ]


def _marks(findings: StudyFindings, replaces: PredecessorDocument | None) -> Iterator[_Annotation]:
    for side, finding in findings.sides.items():
        if lesion := finding.lesion:
            for boxed in (BoxedSlice(lesion.key_slice, lesion.box_px), *lesion.above, *lesion.below):
                if boxed.box_px:
                    yield _Annotation(facts_of(boxed.slice), side, wording.label(side, lesion), boxed.box_px)
        elif replaces and (boxed_before := replaces.key_slices.get(side)):
            yield _Annotation(boxed_before, side, wording.fate_of_flag(side, finding.verdict))


def _state(
    findings: StudyFindings, marks: list[_Annotation], *, series_uid: str, series_number: int, instance_number: int
) -> Dataset:
    slices = list({(mark.on["sop_instance_uid"], mark.on["frame"]): mark.on for mark in marks}.values())
    stand_ins, first = SourceDatasets(slices, study_uid=findings.study_uid), slices[0]
    layer = pr.GraphicLayer("MMGA", 1, display_color=CIELabColor.from_rgb(*YELLOW))
    annotations = [
        _annotation(image, [mark for mark in marks if mark.on == facts], layer, findings.algorithm.notice)
        for facts, image in zip(slices, stand_ins.images, strict=True)
    ]
    state = pr.GrayscaleSoftcopyPresentationState(
        stand_ins.images,
        series_instance_uid=series_uid,
        series_number=series_number,
        instance_number=instance_number,
        device_serial_number=SERIAL_NUMBER,
        content_label="MMGA",
        content_description=SERIES_DESCRIPTIONS[findings.verdict],
        graphic_annotations=annotations,
        graphic_layers=[layer],
        modality_lut_transformation=ModalityLUTTransformation(first["intercept"], first["slope"], "HU"),
        voi_lut_transformations=[pr.SoftcopyVOILUTTransformation(LEVEL_HU, WIDTH_HU)],
        **common_arguments(findings),
    )
    state.BodyPartExamined = "ABDOMEN"
    (area,) = state.DisplayedAreaSelectionSequence
    del area.PresentationPixelAspectRatio  # highdicom's is always square.
    area.PresentationPixelSpacing = decimals(first["row_spacing_mm"], first["column_spacing_mm"])
    stand_ins.cite_sources(state)
    return state


def _annotation(image: Dataset, marks: list[_Annotation], layer: pr.GraphicLayer, notice: str) -> pr.GraphicAnnotation:
    size_px = image.Columns, image.Rows
    boxes = [np.clip(corners(mark.box_px), 0, size_px) for mark in marks if mark.box_px]
    texts = [*((mark.text, _TEXT_AT[mark.side]) for mark in marks), (notice, _NOTICE_AT)]
    return pr.GraphicAnnotation(
        [image],
        layer,
        graphic_objects=[pr.GraphicObject("POLYLINE", box, "PIXEL") for box in boxes],
        text_objects=[pr.TextObject(text, "DISPLAY", bounding_box=where) for text, where in texts],
    )
