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
from mmga.sr_writer.source_datasets import SourceDatasets, decimals, each_once
from mmga.sr_writer.source_slice import SourceSlice, describe_slice
from mmga.sr_writer.view import LEVEL_HU, WIDTH_HU

# In shares of the display: at its edges, far from the glands, and clear of the corners that viewers write in.
_TEXT_AT = {Side.LEFT: (0.15, 0.01, 0.85, 0.07), Side.RIGHT: (0.15, 0.07, 0.85, 0.13)}
_NOTICE_AT = (0.15, 0.93, 0.85, 0.99)
_OWN_TO_A_SLICE = ("sop_instance_uid", "frame")


@dataclass(frozen=True)
class _Annotation:
    on: SourceSlice
    side: Side
    text: str
    box_px: Box | None = None


def presentation_states(
    findings: StudyFindings, *, series_number: int, replaces: PredecessorDocument | None
) -> list[Dataset]:
    """One for all slices that are displayed alike: a state overrides its images' rescale with a single one."""
    alike: dict[tuple[object, ...], list[_Annotation]] = {}
    for annotation in _annotations(findings, replaces):
        display = tuple(value for name, value in sorted(annotation.on.items()) if name not in _OWN_TO_A_SLICE)
        alike.setdefault(display, []).append(annotation)
    series_uid = generate_uid(None)
    return [
        _state(findings, annotations, series_uid=series_uid, series_number=series_number, instance_number=number)
        for number, annotations in enumerate(alike.values(), start=1)
    ]


def _annotations(findings: StudyFindings, replaces: PredecessorDocument | None) -> Iterator[_Annotation]:
    for side, finding in findings.sides.items():
        for lesion in finding.lesions:
            text = wording.label(side, finding, lesion)
            for boxed in (BoxedSlice(lesion.key_slice, lesion.box_px), *lesion.above, *lesion.below):
                if boxed.box_px:
                    yield _Annotation(describe_slice(boxed.slice), side, text, boxed.box_px)
        if not finding.lesion and replaces and side in replaces.key_slices:
            yield _Annotation(replaces.key_slices[side], side, wording.fate_of_flag(side, finding.verdict))


def _state(
    findings: StudyFindings,
    annotations: list[_Annotation],
    *,
    series_uid: str,
    series_number: int,
    instance_number: int,
) -> Dataset:
    slices = each_once(annotation.on for annotation in annotations)
    sources = SourceDatasets(slices, study_uid=findings.study_uid)
    first = slices[0]
    layer = pr.GraphicLayer("MMGA", 1, display_color=CIELabColor.from_rgb(*YELLOW))
    graphics = [
        _graphic_annotation(
            image,
            [annotation for annotation in annotations if annotation.on == source_slice],
            layer,
            findings.algorithm.notice,
        )
        for source_slice, image in zip(slices, sources.images, strict=True)
    ]
    state = pr.GrayscaleSoftcopyPresentationState(
        sources.images,
        series_instance_uid=series_uid,
        series_number=series_number,
        instance_number=instance_number,
        device_serial_number=SERIAL_NUMBER,
        content_label="MMGA",
        content_description=SERIES_DESCRIPTIONS[findings.verdict],
        graphic_annotations=graphics,
        graphic_layers=[layer],
        modality_lut_transformation=ModalityLUTTransformation(first["intercept"], first["slope"], "HU"),
        voi_lut_transformations=[pr.SoftcopyVOILUTTransformation(LEVEL_HU, WIDTH_HU)],
        **common_arguments(findings),
    )
    state.BodyPartExamined = "ABDOMEN"
    (area,) = state.DisplayedAreaSelectionSequence
    del area.PresentationPixelAspectRatio  # highdicom's is always square.
    area.PresentationPixelSpacing = decimals(first["row_spacing_mm"], first["column_spacing_mm"])
    sources.cite_sources(state)
    return state


def _graphic_annotation(
    image: Dataset, annotations: list[_Annotation], layer: pr.GraphicLayer, notice: str
) -> pr.GraphicAnnotation:
    size_px = image.Columns, image.Rows
    boxes = [np.clip(corners(annotation.box_px), 0, size_px) for annotation in annotations if annotation.box_px]
    by_side = {side: " ".join(each.text for each in annotations if each.side is side) for side in Side}
    texts = [(text, _TEXT_AT[side]) for side, text in by_side.items() if text]
    texts.append((notice, _NOTICE_AT))
    return pr.GraphicAnnotation(
        [image],
        layer,
        graphic_objects=[pr.GraphicObject("POLYLINE", box, "PIXEL") for box in boxes],
        text_objects=[pr.TextObject(text, "DISPLAY", bounding_box=where) for text, where in texts],
    )
