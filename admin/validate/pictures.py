"""One picture of one side, for a miss or a false flag. It shows pixels and no header."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from PIL import Image

from mmga.inference.data.findings import Evidence
from mmga.inference.data.geometry import Box, Point
from mmga.inference.data.study import Slice, Study, UnreadableImageError
from mmga.scp.policy.revision import StoredSideFinding
from mmga.sr_writer.key_images import draw_panel
from mmga.sr_writer.view import View, blur_needed_mm, blurred

_SIZE_PX = 400
_FIELD_MM = 150
_TRACE = 0.05


def draw_side(studies: Sequence[Study], stored: StoredSideFinding) -> bytes | None:
    """Return a JPEG of a flag with its box, or else of the slice that the detectors suspected most.

    It is None if ``studies`` lack that slice, it cannot be read, or no gland was found.
    """
    place = stored.place
    finding = stored.finding
    stacks = [stack for study in studies for stack in study.stacks]
    centre_mm = None
    if place:
        stacks += [stack for study in studies for stack in study.reformats]
        slices = (each for stack in stacks for each in stack.slices)
        name = place.sop_instance_uid, place.frame
        shown = next((each for each in slices if (each.image.sop_instance_uid, each.image.frame) == name), None)
    elif finding.evidence:
        z_mm = _most_suspected_mm(finding.evidence)
        centre_mm = finding.evidence.gland_centre_mm
        own = [each for stack in stacks if stack.series_uid == finding.series_uid for each in stack.slices]
        near = [each for each in own if abs(each.plane.centre_mm[2] - z_mm) < 10]
        shown = min(near, key=lambda each: abs(each.plane.centre_mm[2] - z_mm), default=None)
    else:
        shown = None
    try:
        return _jpeg(shown, Box(*place.box_px) if place else None, centre_mm) if shown else None
    except UnreadableImageError:
        return None


def _most_suspected_mm(evidence: Evidence) -> float:
    """Or the middle of the gland, if they suspected nothing."""
    confidence = np.mean(evidence.confidence, axis=0)
    if confidence.max() > _TRACE:
        return evidence.z_mm[int(confidence.argmax())]
    return evidence.gland_centre_mm[2] if evidence.gland_centre_mm else float(np.median(evidence.z_mm))


def _jpeg(shown: Slice, box_px: Box | None, gland_mm: Point | None) -> bytes:
    plane = shown.plane
    view = View.of_whole(plane, size_px=_SIZE_PX)
    if box_px:
        corners_mm = plane.to_patient([box_px[:2], box_px[2:]])
        field_mm = max(_FIELD_MM, 1.3 * float(np.linalg.norm(corners_mm[1] - corners_mm[0])))
        view = View(plane, corners_mm.mean(axis=0), field_mm, _SIZE_PX)
    elif gland_mm:
        view = View(plane, plane.to_patient(plane.to_pixels(gland_mm[:2])), _FIELD_MM, _SIZE_PX)
    hu = shown.hu()
    hu = blurred(hu, plane, sigma_mm=blur_needed_mm(hu, plane))
    content = BytesIO()
    draw_panel(view, Image.fromarray(view.show(hu)), box_px).save(content, "JPEG", quality=80)
    return content.getvalue()
