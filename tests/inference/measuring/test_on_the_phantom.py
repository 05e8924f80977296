from dataclasses import replace

import numpy as np
import pytest

from mmga.conf.schema import InferenceSettings
from mmga.inference.data.findings import Side
from mmga.inference.data.measurements import Contrast
from mmga.training.data.body import LESION
from mmga.training.data.dicom_export import export_series
from support import scans
from support.volumes import stack_of, study_of


def dice(lesion, truth):
    drawn = np.zeros_like(truth)
    for each in lesion.outline:
        drawn[int(each.slice.image.sop_instance_uid)] = each.mask
    return 2 * (drawn & truth).sum() / (drawn.sum() + truth.sum())


@pytest.mark.parametrize("side", Side)
def test_a_nodule_is_outlined_and_measured(pipeline, side):
    body = scans.phantom(**{side: 25})
    truth = body.labels == LESION[side]

    lesion = pipeline.analyze(study_of(stack_of(body)), "A").sides[side].lesion

    assert dice(lesion, truth) > 0.75
    assert lesion.long_axis_mm == pytest.approx(25, abs=4)
    assert lesion.measurement.density.mean_hu == pytest.approx(np.median(body.hu[truth]), abs=8)
    assert (lesion.contrast, lesion.suggestion) == (Contrast.UNENHANCED, None)


def test_refinement_and_the_guideline_are_settings(pipeline):
    body = scans.phantom(left=25)
    stack = stack_of(body, age_years=50)
    examination = pipeline.examine(stack, 0)
    measurer = replace(pipeline.measurer, settings=InferenceSettings(refine_outlines=True, guideline="acr-2017"))
    found = examination.sides[Side.LEFT].lesion, examination.glands[Side.LEFT], stack, examination.volume

    plain, refined = (each.measure(*found, whole=True) for each in (pipeline.measurer, measurer))

    assert refined.measurement != plain.measurement
    assert dice(refined, body.labels == LESION[Side.LEFT]) > 0.75
    assert refined.suggestion.guideline == "ACR 2017"


def test_a_failure_in_measuring_costs_only_the_numbers(pipeline, monkeypatch):
    def fail(*_):
        raise MemoryError("Doe^Jane")

    monkeypatch.setattr("mmga.inference.measuring.measure.sections_of", fail)

    left = pipeline.analyze(study_of(stack_of(scans.phantom(left=25))), "A").left

    assert (left.verdict, left.lesion.unmeasured) == ("flagged", "measuring failed (MemoryError)")
    assert (left.lesion.long_axis_mm, left.lesion.measurement, left.lesion.outline) == (None, None, ())


def test_a_multi_frame_instance_is_outlined_frame_by_frame(pipeline, tmp_path):
    body = scans.phantom(left=25)
    scans.save(scans.enhanced(export_series(body)), tmp_path)

    framed, plain = (
        pipeline.analyze(it, "A").left.lesion for it in (scans.read_study(tmp_path), study_of(stack_of(body)))
    )

    assert [it.slice.image.frame - 1 for it in framed.outline] == [
        int(it.slice.image.sop_instance_uid) for it in plain.outline
    ]
    assert framed.long_axis_mm == pytest.approx(plain.long_axis_mm, abs=0.1)
