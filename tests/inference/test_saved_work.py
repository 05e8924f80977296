"""Each shortcut of the pipeline gives what the full work gives."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.inference.data.volume import Volume
from mmga.inference.dicom.slices import DicomSlice
from mmga.inference.segmentation.unet import UNet
from mmga.inference.steps.detectors import CLASSES, Boxes, levels_in_question
from mmga.inference.steps.slices_of_interest import find_slices_of_interest
from support.scans import phantom, read_study
from support.shared import dicom_archive
from support.volumes import THREADS, stack_of


@pytest.mark.parametrize("unreadable", [range(0), range(0, 999, 4), range(2, 999, 4), range(36, 45, 4)])
@pytest.mark.parametrize("kept", [slice(None), slice(2, None), slice(0, -3), slice(40, 41), slice(40, 43)])
def test_classifying_from_coarse_to_fine_gives_the_same_slices_of_interest(pipeline, monkeypatch, kept, unreadable):
    body = phantom(left=14)
    stack = stack_of(body, range(len(body.hu))[kept])
    slices = (replace(each, pixels=None) if index in unreadable else each for index, each in enumerate(stack.slices))
    stack = replace(stack, slices=tuple(slices))
    runtime = Runtime.choose()

    def find():
        return find_slices_of_interest(Volume(stack, threads=THREADS), pipeline.networks.classifier, runtime)

    some = find()
    monkeypatch.setattr("mmga.inference.steps.slices_of_interest._TRACE", 0)
    every = find()
    assert some.range_mm == every.range_mm
    assert some.midpoint_mm == pytest.approx(every.midpoint_mm, abs=0.1) or not every.range_mm
    for side in Side:
        assert some.probability[side] == pytest.approx(every.probability[side], abs=0.02)


def test_half_of_the_levels_away_from_the_glands_are_never_decoded(pipeline, monkeypatch):
    volume = Volume(read_study(dicom_archive("kits-00000-plain")).stacks[0], threads=THREADS)
    decoded = []
    decode = DicomSlice.hu
    monkeypatch.setattr(DicomSlice, "hu", lambda self: decoded.append(self) or decode(self))
    slices = find_slices_of_interest(volume, pipeline.networks.classifier, Runtime.choose())
    assert set(slices.range_mm) == set(Side)
    assert len(decoded) < 0.7 * len(slices.z_mm)


def test_the_most_confident_of_very_many_boxes_decide_where_they_are_fused():
    rng = np.random.default_rng(0)
    corners = rng.uniform(-100, 100, (20_000, 5, 2))
    boxes = Boxes(np.full((20_000, 5), 0.001), np.concatenate([corners, corners + 5], axis=2))
    boxes.confidence[-8:] = 0.9
    boxes.box_mm[-8:] = 10, 20, 40, 50
    assert boxes.fused(slice(None)) == pytest.approx((10, 20, 40, 50))


def test_the_unet_gives_the_same_with_either_kernel(monkeypatch):
    torch.manual_seed(0)
    unet = UNet().eval()
    rois = torch.randn(1, 28, 56, 56)
    with torch.inference_mode():
        quick = unet(rois).fine
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
        assert torch.allclose(quick, unet(rois).fine, atol=1e-4)


def test_the_other_detectors_run_beside_a_trace_of_a_lesion_and_on_an_unsure_gland():
    gland, lesion = (CLASSES.index((Side.RIGHT, kind)) for kind in ("gland", "lesion"))
    confidence = np.zeros((9, len(CLASSES)))
    confidence[:3, gland] = 0.02, 0.3, 0.9
    confidence[6, lesion] = 0.05
    assert np.flatnonzero(levels_in_question(confidence)).tolist() == [1, 5, 6, 7]


def test_a_lesion_gets_the_boxes_that_every_detector_gives_on_every_level(pipeline, monkeypatch):
    stack = stack_of(phantom(left=14))
    some = pipeline.examine(stack, threshold=0.5).detections[Side.LEFT].lesion
    monkeypatch.setattr("mmga.inference.steps.detectors._LESION_TRACE", 0)
    every = pipeline.examine(stack, threshold=0.5).detections[Side.LEFT].lesion
    boxed = every.confidence.mean(axis=1) > 0.2
    assert boxed.any()
    assert some.confidence[boxed] == pytest.approx(every.confidence[boxed], abs=0.02)
    left_to_the_first = [np.count_nonzero(np.ptp(each.confidence, axis=1) == 0) for each in (some, every)]
    assert left_to_the_first[0] > left_to_the_first[1]
