"""The published steps, and how the pipeline serves them. Scripted networks stand in where a test needs known boxes."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from mmga.inference.backend.loading import for_inference
from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side, Verdict
from mmga.inference.data.volume import Volume
from mmga.inference.paper import method
from mmga.inference.paper.detectors import best_boxes, build_yolov3
from mmga.inference.paper.graph import Dgcnn, node_features
from mmga.inference.paper.images import to_bytes, whole_field
from mmga.inference.paper.localisation import localise, share_out
from mmga.inference.paper.slices_of_interest import SliceSelection, keep
from mmga.inference.steps.detectors import Boxes, SideDetections
from mmga.training.data.body import GLAND
from support.narrow_yolo import narrow_yolo
from support.scans import block, phantom
from support.volumes import THREADS, ramp_volume, stack_of, study_of


def test_each_slice_is_scaled_by_its_own_maximum():
    hu = np.array([[[-3000, -1024, -24, 976]], [[-1024, -24, 976, 2976]], [[-1024] * 4]], np.float32)
    assert to_bytes(hu).tolist() == [[[0, 0, 128, 255]], [[0, 64, 128, 255]], [[0, 0, 0, 0]]]


def test_a_mirrored_image_gives_the_same_input():
    def mirrored(each):
        plane = each.plane
        origin = tuple(plane.to_patient((plane.columns - 0.5, 0.5)))
        plane = replace(plane, origin_mm=origin, column_step_mm=(-plane.column_step_mm[0], 0, 0))
        return replace(each, pixels=each.pixels[:, ::-1].copy(), plane=plane)

    stack = stack_of(block())
    volumes = [Volume(it, threads=THREADS) for it in (stack, replace(stack, slices=tuple(map(mirrored, stack.slices))))]
    grids = [whole_field(volume, 64) for volume in volumes]
    assert grids[0].pixel_mm * 64 == pytest.approx(36 * 1.25)
    first, second = (it.nearest(grid, it.z_mm) for it, grid in zip(volumes, grids, strict=True))
    assert np.abs(first - second).mean() < 0.02 * first.std()


@pytest.mark.parametrize(
    ("likely", "kept"),
    [([], (0, 0)), ([10, 11], (0, 0)), ([10, 11, 12], (10, 13)), ([10, 11, 12, 30, 31, 32], (10, 33))],
)
def test_all_from_the_first_to_the_last_likely_slice_is_kept(likely, kept):
    assert keep(np.isin(np.arange(40), likely) * 0.99) == slice(*kept)


def test_the_detector_is_the_full_yolov3():
    assert sum(weights.numel() for weights in build_yolov3().parameters()) == 103_694_006


@torch.no_grad()
def test_boxes_are_those_that_ultralytics_decodes(monkeypatch):
    narrow_yolo(monkeypatch)
    torch.manual_seed(0)
    detector = build_yolov3()
    images = torch.rand(3, 3, 256, 256)
    for name, weights in detector.named_parameters():
        if name.endswith(".2.bias"):
            weights.copy_(-torch.arange(len(weights)).remainder(16) if len(weights) == 64 else 0)
    for layer in detector.modules():
        layer.momentum = 1
    detector(images)  # Until its batch norms have seen an image, every cell says the same.
    theirs = detector.eval()(images)[0]
    confidence, cell = theirs[:, 4:].max(dim=2)
    centre, size = theirs[:, :4].transpose(1, 2).take_along_dim(cell[..., None], dim=1).chunk(2, dim=2)

    runtime = replace(Runtime.choose("cpu"), dtype=torch.float32)
    ours = best_boxes([for_inference(detector, runtime)], images)[:, 0]
    assert torch.allclose(ours[..., 0], confidence, atol=0.01)
    assert torch.allclose(ours[..., 1:], torch.cat([centre - size / 2, centre + size / 2], 2).clamp(0, 256), atol=0.5)


def test_a_node_holds_both_boxes_and_no_confidence():
    boxes = np.array([[[[0.9, 1, 2, 3, 4], [0.2, 5, 6, 7, 8]], [[0.1, 1, 2, 3, 4], [0.3, 5, 6, 7, 8]]]])
    assert node_features(boxes).tolist() == [[[1, 2, 3, 4, -1, -1, -1, -1], [-1, -1, -1, -1, 5, 6, 7, 8]]]


@torch.no_grad()
def test_a_graphs_score_does_not_depend_on_the_others_in_its_batch():
    torch.manual_seed(0)
    network = Dgcnn().eval()
    graphs = [torch.rand(slices, 5, 8) * 512 for slices in (1, 9, 120)]
    assert torch.allclose(network(graphs), torch.cat([network([graph]) for graph in graphs]), atol=1e-3)


def detections(volume, found, side=Side.LEFT):
    """``found`` maps a slice and a detector to a confidence and a box in mm."""
    confidence = np.zeros((len(volume.z_mm), 5))
    box_mm = np.zeros((len(volume.z_mm), 5, 4))
    for at, (sure, box) in found.items():
        confidence[at] = sure
        box_mm[at] = box
    boxes = Boxes(confidence, box_mm)
    return SideDetections(side, whole_field(volume, 64), volume.z_mm, None, None, boxes, boxes)


def test_the_box_is_the_plain_mean_of_those_found_on_the_five_best_slices():
    volume = ramp_volume(np.arange(20.0))
    found = {(level, 0): (0.9, (0, 0, 20, 20)) for level in range(8, 13)}
    found |= {(10, 1): (0.3, (60, 0, 80, 20)), (10, 2): (0.2, (-90, 0, -70, 20)), (2, 0): (1.0, (90, 90, 99, 99))}
    lesion = localise(detections(volume, found), volume)
    assert lesion.key_slice is volume.slices[10]
    assert lesion.centre_mm == pytest.approx((20, 10, 10))
    assert lesion.box_px == pytest.approx((21, 20, 23, 22))
    assert [each.slice for each in lesion.above + lesion.below] == [volume.slices[i] for i in (12, 11, 9, 8)]


def test_the_stronger_side_takes_the_scans_score():
    volume = ramp_volume(np.arange(9.0))
    sides = {Side.LEFT: 0.2, Side.RIGHT: 0.8}
    by_side = {side: detections(volume, {(4, 0): (sure, (0, 0, 1, 1))}, side) for side, sure in sides.items()}
    assert share_out(0.6, by_side) == pytest.approx({Side.LEFT: 0.15, Side.RIGHT: 0.6})


@pytest.fixture
def serve(pipeline, monkeypatch):
    """The phantom's findings, if VGG-16 keeps the slices between two heights and the graph network gives that score."""
    body = phantom()
    left_mm = body.points_mm(GLAND[Side.LEFT]).mean(axis=0)

    def run(score, *, kept_mm=(-np.inf, np.inf), top_mm=np.inf):
        def select_slices(volume, *_):
            heights_mm = volume.z_mm - left_mm[2]
            probability = 1.0 * ((heights_mm > kept_mm[0]) & (heights_mm < kept_mm[1]))
            return SliceSelection(whole_field(volume, 512), volume.z_mm, probability, keep(probability))

        def detect_boxes(volume, selection, *_):
            grid = selection.grid
            heights_mm = selection.kept_mm - left_mm[2]
            boxes = np.zeros((len(heights_mm), 5, 2, 5))
            centre_px = np.tile((left_mm[:2] - grid.centre_mm) / grid.pixel_mm + 256, 2)
            boxes[np.abs(heights_mm) < 7, :, 0] = [0.9, *(centre_px + np.array([-10, -10, 10, 10]))]
            return boxes

        monkeypatch.setattr(method, "select_slices", select_slices)
        monkeypatch.setattr(method, "detect_boxes", detect_boxes)
        served = copy(pipeline)
        served.method = method.PaperMethod(
            classifier=None,
            detectors=(),
            graph=lambda _: torch.tensor(score).logit(),
            default_networks=pipeline.networks,
            entropy_limit_ml=None,
            runtime=pipeline.method.runtime,
        )
        heights_mm = body.origin_mm[2] + np.arange(len(body.hu)) * body.spacing_mm[2] - left_mm[2]
        return served.analyze(study_of(stack_of(body, np.flatnonzero(heights_mm < top_mm))), 0.5), left_mm

    return run


def test_the_published_steps_give_the_score_the_side_and_the_box(serve):
    """The phantom is normal, and the default recipe's networks would say so."""
    findings, left_mm = serve(0.8)
    assert (findings.left.verdict, findings.right.verdict) == (Verdict.FLAGGED, Verdict.NOT_FLAGGED)
    assert findings.score == pytest.approx(0.8)
    assert findings.left.lesion.centre_mm == pytest.approx(left_mm, abs=4)


@pytest.mark.parametrize(
    ("scan", "reason"),
    [
        ({"top_mm": 5}, "the gland is cut off by the top of the scan"),
        ({"kept_mm": (-90, 0)}, "the slice classifier did not keep all of the gland's slices"),
        ({"kept_mm": (0, 0)}, "the slice classifier kept no slice"),
    ],
)
def test_a_gland_that_was_not_seen_is_never_called_clear(serve, scan, reason):
    left = serve(0.01, **scan)[0].left
    assert (left.verdict, left.reason) == (Verdict.NOT_ASSESSED, reason)
