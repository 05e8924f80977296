import math
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from mmga.common.errors import MmgaError
from mmga.conf.schema import InferenceSettings
from mmga.inference.backend.runtime import Runtime
from mmga.inference.coverage.checks import Coverage, check_coverage
from mmga.inference.coverage.glands import DetectedGland
from mmga.inference.coverage.levels import gland_levels
from mmga.inference.data.findings import Side, Verdict, decide
from mmga.inference.data.geometry import Box
from mmga.inference.data.grid import GLAND_GRID, at_edge_of_field
from mmga.inference.data.study import ContrastTags, Kernel
from mmga.inference.pipeline import Pipeline
from mmga.inference.scoring.ensemble import DOUBTFUL, Ensemble
from mmga.inference.steps.detectors import Boxes
from mmga.inference.steps.localisation import localise, with_nodule
from mmga.inference.steps.slices_of_interest import find_slices_of_interest
from mmga.training.data.body import GLAND, LESION, Organ
from mmga.weights.manifest import Bundle
from support.scans import phantom
from support.volumes import ramp_volume, stack_of, study_of


def levels_of(body, *organs):
    return np.flatnonzero(np.isin(body.labels, organs).any(axis=(1, 2)))


def verdicts(findings):
    return findings.left.verdict, findings.right.verdict


@pytest.mark.parametrize("sides", [(), ("left",), ("right",), ("left", "right")])
def test_each_nodule_is_flagged_and_boxed_on_its_own_side(pipeline, sides):
    body = phantom(**dict.fromkeys(sides, 25))
    findings = pipeline.analyze(study_of(stack_of(body)), "A")
    for side, finding in findings.sides.items():
        assert finding.verdict is (Verdict.FLAGGED if side in sides else Verdict.NOT_FLAGGED)
        assert finding.seen_whole
        lesion = finding.lesion
        if lesion:
            assert math.dist(lesion.centre_mm, body.points_mm(LESION[side]).mean(axis=0)) < 4
            assert lesion.long_axis_mm == pytest.approx(25, abs=5)
            x, y = map(int, lesion.box_px.centre)
            assert body.labels[int(lesion.key_slice.image.sop_instance_uid), y, x] == LESION[side]
            heights = [each.slice.plane.origin_mm[2] for each in (*lesion.above, *lesion.below)]
            assert heights[0] > heights[1] > lesion.key_slice.plane.origin_mm[2] > heights[2] > heights[3]


def enhanced_stack(body):
    added_hu = np.zeros(256, np.float32)
    added_hu[[Organ.AORTA, Organ.LIVER, LESION[Side.LEFT]]] = 150, 50, 45
    return stack_of(replace(body, hu=body.hu + added_hu[body.labels]), uid="1", contrast=ContrastTags.ENHANCED)


@pytest.mark.parametrize(("plain_mm", "measured_on"), [(25, "2"), (15, "1"), (0, "1")])
def test_a_plain_series_that_is_not_flagged_measures_only_the_same_lesion(pipeline, monkeypatch, plain_mm, measured_on):
    score = pipeline.method.ensemble.score

    def low_on_the_plain_series(gland, stack):
        scores = score(gland, stack)
        return replace(scores, score=0.001) if stack.series_uid == "2" else scores

    monkeypatch.setattr(pipeline.method.ensemble, "score", low_on_the_plain_series)
    plain = stack_of(phantom(left=plain_mm) if plain_mm else phantom(), uid="2")

    left = pipeline.analyze(study_of(enhanced_stack(phantom(left=25)), plain), "A").left

    assert (left.verdict, left.series_uid) == (Verdict.FLAGGED, measured_on)
    assert (left.lesion.key_slice.image.series_uid, left.lesion.has_plain_density) == (measured_on, measured_on == "2")


def test_another_lesion_on_the_plain_series_does_not_replace_the_flagged_one(pipeline):
    small = phantom(left=16)
    elsewhere = replace(small, origin_mm=tuple(np.add(small.origin_mm, (0, 0, 40))))

    left = pipeline.analyze(study_of(enhanced_stack(phantom(left=30)), stack_of(elsewhere, uid="2")), "A").left

    assert left.lesion.key_slice.image.series_uid == "1"
    assert left.lesion.long_axis_mm == pytest.approx(30, abs=4)


def test_a_lesion_is_measured_on_the_plain_series_though_another_ranks_higher(pipeline):
    body = phantom(left=25)

    findings = pipeline.analyze(study_of(enhanced_stack(body), stack_of(body, uid="2")), "A")

    lesion = findings.left.lesion
    assert (findings.left.series_uid, findings.reference.series_uid, findings.right.series_uid) == ("2", "2", "1")
    assert lesion.has_plain_density
    assert lesion.measurement.density.mean_hu == pytest.approx(body.hu[body.labels == LESION[Side.LEFT]].mean(), abs=10)


@pytest.mark.parametrize("share", [0, 0.3, 0.7])
@pytest.mark.parametrize("end", ["top", "bottom"])
def test_a_gland_that_the_scan_cuts_or_misses_is_not_assessed(pipeline, end, share):
    body = phantom()
    for side in Side:
        levels = levels_of(body, GLAND[side])
        kept = int(len(levels) * share)
        indices = range(levels[0] + kept) if end == "top" else range(levels[-1] + 1 - kept, len(body.hu))
        finding = pipeline.analyze(study_of(stack_of(body, indices)), "A").sides[side]
        assert (finding.verdict, finding.score) == (Verdict.NOT_ASSESSED, None)
        assert end in finding.reason if share > 0.5 else "the gland" in finding.reason


def test_a_gap_or_an_unreadable_image_that_may_hide_the_glands_is_named(pipeline):
    body = phantom()
    levels = levels_of(body, *GLAND.values())
    stack = stack_of(body, [i for i in range(len(body.hu)) if not levels[0] - 4 <= i <= levels[-1] + 4])
    for finding in pipeline.analyze(study_of(stack, unreadable=("instance 7 is damaged",)), "A").sides.values():
        assert finding.verdict is Verdict.NOT_ASSESSED
        assert "a gap of" in finding.reason
        assert finding.reason.endswith("instance 7 is damaged")


@pytest.mark.parametrize(("x_mm", "cut_off"), [(0, False), (80, False), (90, True)])
def test_the_edge_of_the_grid_counts_as_the_edge_of_the_field(x_mm, cut_off):
    water = np.zeros((GLAND_GRID.rows, GLAND_GRID.columns), np.float32)
    assert at_edge_of_field(Box.around(x_mm, 0, width=20, height=20), water, GLAND_GRID) is cut_off


def test_coverage_counts_before_the_kernel_for_each_side(pipeline):
    body = phantom(left=25)
    short = stack_of(body, range(levels_of(body, *GLAND.values())[3]), uid="partial", kernel=Kernel.SOFT)
    bone, soft = (stack_of(body, uid=kernel.name, kernel=kernel) for kernel in (Kernel.BONE, Kernel.SOFT))
    for stacks, chosen in (((short, bone), "BONE"), ((bone, short, soft), "SOFT")):
        findings = pipeline.analyze(study_of(*stacks), "A")
        assert (findings.left.series_uid, findings.right.series_uid) == (chosen, chosen)


def test_a_header_that_says_head_skips_a_scan_only_if_no_gland_is_in_it(pipeline):
    body = phantom(left=25)
    assert pipeline.analyze(study_of(stack_of(body, other_body_part="head")), "A").verdict is Verdict.FLAGGED
    assert pipeline.analyze(study_of(stack_of(body, range(8), other_body_part="head")), "A").verdict is Verdict.SKIPPED


def test_a_study_with_no_stack_is_skipped_unless_its_images_were_unreadable(pipeline):
    skipped = pipeline.analyze(study_of(declined=("localizers",)), "A")
    assert (skipped.verdict, skipped.reason) == (Verdict.SKIPPED, "there is no axial CT stack, only localizers")
    assert pipeline.analyze(study_of(unreadable=("instance 1 is damaged",)), "A").verdict is Verdict.NOT_ASSESSED


@pytest.mark.parametrize("fill", ["air", "water", "noise", "nan"])
def test_a_scan_of_nobody_is_not_assessed(pipeline, fill):
    body = phantom()
    noise = np.random.default_rng(0).normal(0, 80, body.hu.shape)
    hu = np.broadcast_to({"air": -1000, "water": 0, "noise": noise, "nan": np.nan}[fill], body.hu.shape)
    findings = pipeline.analyze(study_of(stack_of(replace(body, hu=hu.astype(np.float32)))), "A")
    assert verdicts(findings) == (Verdict.NOT_ASSESSED, Verdict.NOT_ASSESSED)


def test_a_number_is_the_threshold(pipeline):
    study = study_of(stack_of(phantom()))
    score = pipeline.analyze(study, "A").left.score
    at = pipeline.analyze(study, score)
    above = pipeline.analyze(study, score + 1e-6)
    assert (at.left.verdict, above.left.verdict) == (Verdict.FLAGGED, Verdict.NOT_FLAGGED)
    assert at.algorithm.threshold == score
    assert at.left.lesion.box_px.width > 0


@pytest.mark.parametrize(
    ("score", "whole", "verdict"),
    [
        (0.5, False, "flagged"),
        (0.4, True, "not_flagged"),
        (0.4, False, "not_assessed"),
        (None, True, "not_assessed"),
        (math.nan, True, "not_assessed"),
    ],
)
def test_only_a_whole_gland_with_a_low_score_is_clear(score, whole, verdict):
    assert decide(score, clearable=whole, threshold=0.5) == verdict


def test_a_cpu_without_bfloat16_gives_the_same_findings(pipeline, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert Runtime.choose("cpu").dtype is torch.float32
    study = study_of(stack_of(phantom(right=20)))
    plain = Pipeline(pipeline.bundle, InferenceSettings(device="cpu")).analyze(study, "A")
    fastest = pipeline.analyze(study, "A")
    assert verdicts(plain) == verdicts(fastest) == (Verdict.NOT_FLAGGED, Verdict.FLAGGED)
    assert plain.score == pytest.approx(fastest.score, abs=0.02)
    assert plain.right.lesion.centre_mm == pytest.approx(fastest.right.lesion.centre_mm, abs=0.5)


def test_too_much_entropy_keeps_a_side_from_being_clear_but_not_from_being_flagged(pipeline):
    wary = replace(pipeline.bundle, manifest=pipeline.bundle.manifest.model_copy(update={"most_doubt": -1}))
    stacks = (stack_of(phantom(left=25), uid=kernel.name, kernel=kernel) for kernel in (Kernel.BONE, Kernel.SOFT))
    findings = Pipeline(wary).analyze(study_of(*stacks), "A")
    assert [note.note[:8] for note in findings.series] == ["used for", "not anal"]
    assert verdicts(findings) == (Verdict.FLAGGED, Verdict.NOT_ASSESSED)
    assert (findings.right.reason, findings.right.evidence.clearable) == (DOUBTFUL, False)


@pytest.fixture(scope="module")
def left_gland(pipeline):
    """The detections, the segmentation and the volume of a whole, normal gland."""
    examination = pipeline.examine(stack_of(phantom()), threshold=0.5)
    return examination.glands[Side.LEFT], examination.scores[Side.LEFT].segmentation, examination.volume


@pytest.mark.parametrize("scorer", ["default", "mmga", "fusion"])
def test_a_mass_that_only_the_detectors_see_keeps_a_side_from_being_clear(pipeline, left_gland, scorer):
    """As when a large mass pushes the gland aside, and the U-Net's region holds the gland alone."""
    normal, segmentation, _ = left_gland
    stack = stack_of(phantom(left=70))
    mass = pipeline.examine(stack, threshold=0.5).detections[Side.LEFT]
    ensemble = Ensemble(Bundle.open(scorer=scorer), pipeline.networks.graph, ())
    scores = [ensemble.score(DetectedGland(each, segmentation), stack) for each in (normal, mass)]
    assert [each.doubtful for each in scores] == [False, True]


def test_a_gland_needs_room_to_each_end_and_gap(left_gland):
    detections, segmentation, volume = left_gland
    check = partial(check_coverage, detections, segmentation)
    assert check(volume) == Coverage(True, True, None, seen_share=1)
    z_mm = segmentation.roi.z_mm[segmentation.outline.any(axis=(1, 2))]
    scanned = np.arange(z_mm[0] - 20, z_mm[-1] + 21, 2.5)
    assert check(ramp_volume(scanned)).reason is None
    assert "bottom" in check(ramp_volume(scanned[7:])).reason
    assert "top" in check(ramp_volume(scanned[:-7])).reason
    gap = check(ramp_volume([*scanned[:-10], *scanned + 200]))
    assert ("a gap of" in gap.reason, gap.seen_share) == (True, None)
    damaged = ramp_volume(scanned, unreadable=[10])
    assert not damaged.is_readable(10)
    assert "damaged" in check(damaged).reason


@pytest.mark.parametrize(("estimate", "share"), [(0.001, 0.1), (0.62, 0.6), (0.999, 0.9), (None, None)])
def test_the_share_of_a_cut_gland_is_in_tenths_and_neither_none_nor_all(left_gland, estimate, share):
    detections, segmentation, _ = left_gland
    middle_mm = segmentation.roi.z_mm[segmentation.outline.any(axis=(1, 2))].mean()
    volume = ramp_volume(np.arange(middle_mm - 80, middle_mm, 2.5))
    coverage = check_coverage(detections, replace(segmentation, seen_share=estimate), volume)
    assert (coverage.reason, coverage.seen_share) == ("the gland is cut off by the top of the scan", share)


@pytest.mark.parametrize("share", [0.4, 0.7])
def test_the_shipped_bundle_estimates_how_much_of_a_cut_gland_it_saw(pipeline, share):
    body = phantom()
    top_mm = np.quantile(body.points_mm(GLAND[Side.LEFT])[:, 2], share)
    stack = stack_of(body)
    below = tuple(each for each in stack.slices if each.plane.z_at((0, 0)) <= top_mm)
    finding = pipeline.analyze(study_of(replace(stack, slices=below)), "A").left
    assert (finding.verdict, finding.seen_share) == (Verdict.NOT_ASSESSED, pytest.approx(share, abs=0.25))


def test_an_outline_alone_never_makes_a_gland_clear(left_gland):
    detections, segmentation, volume = left_gland
    confidence = detections.gland.confidence.copy()
    confidence[gland_levels(detections.gland).start + 4 :] = 0
    in_part = replace(detections, gland=replace(detections.gland, confidence=confidence))
    assert segmentation.sound_ml > 2
    assert "whole length" in check_coverage(in_part, segmentation, volume).reason


@pytest.mark.parametrize(("room_mm", "is_gas", "clear"), [(14, False, True), (6, False, False), (2, True, True)])
def test_a_gland_needs_room_to_the_blank_but_not_to_gas(left_gland, room_mm, is_gas, clear):
    detections, segmentation, volume = left_gland
    x_mm = detections.grid.to_mm([(column + 0.5, 0) for column in range(detections.grid.columns)])[:, 0]
    last_column = np.flatnonzero(segmentation.outline.any(axis=(0, 1)))[-1]
    edge_mm = segmentation.roi.grid.to_mm((last_column + 0.5, 0))[0] + room_mm
    hu = detections.hu.copy()
    hu[:, slice(20, -20) if is_gas else slice(None), x_mm >= edge_mm] = -1000
    assert (check_coverage(replace(detections, hu=hu), segmentation, volume).reason is None) is clear


@pytest.mark.parametrize("beyond_mm", [3, 6])
def test_a_gland_that_reaches_out_of_the_detectors_region_is_not_clear(pipeline, monkeypatch, beyond_mm):
    body = phantom()
    x_mm = body.points_mm(Organ.LEFT_GLAND)[:, 0].max() - beyond_mm - GLAND_GRID.columns * GLAND_GRID.pixel_mm / 2

    def off_centre(*arguments):
        slices = find_slices_of_interest(*arguments)
        return replace(slices, midpoint_mm=(x_mm, slices.midpoint_mm[1]))

    monkeypatch.setattr("mmga.inference.default_method.find_slices_of_interest", off_centre)
    assert pipeline.analyze(study_of(stack_of(body)), "A").left.verdict is Verdict.NOT_ASSESSED


def test_a_gland_has_a_volume_unless_its_mass_outgrows_the_outline(pipeline):
    body = phantom(left=70)
    findings = pipeline.analyze(study_of(stack_of(body)), "A")
    true_ml = len(body.points_mm(GLAND[Side.RIGHT])) * np.prod(body.spacing_mm) / 1000
    assert findings.right.gland_ml == pytest.approx(true_ml, rel=0.4)
    assert findings.left.gland_ml is None or findings.left.gland_ml >= findings.left.lesion.measurement.volume_ml


def test_a_nodule_that_only_the_unet_sees_is_boxed_where_it_is(pipeline):
    body = phantom(left=25)
    examination = pipeline.examine(stack_of(body), threshold=0.5)
    detections = examination.detections[Side.LEFT]
    astray = replace(
        detections, lesion=Boxes(np.full_like(detections.lesion.confidence, 0.1), detections.lesion.box_mm + 40)
    )
    lesion = localise(with_nodule(astray, examination.scores[Side.LEFT].segmentation), examination.volume)
    assert math.dist(lesion.centre_mm, body.points_mm(LESION[Side.LEFT]).mean(axis=0)) < 4


def test_a_missing_device_is_named():
    with pytest.raises(MmgaError, match="cuda:99"):
        Runtime.choose("cuda:99")


def test_ultralytics_leaves_the_process_and_the_home_folder_alone(tmp_path):
    script = """
import os, PIL.Image, torch
before = PIL.Image.open, torch.save, os.environ.get("OMP_NUM_THREADS")
import mmga.inference.backend.ultralytics_import
assert before == (PIL.Image.open, torch.save, os.environ.get("OMP_NUM_THREADS"))
"""
    environment = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert list(tmp_path.iterdir()) == []


def test_the_pipeline_loads_no_compiler_and_leaves_it_importable():
    script = """
import sys, torch, mmga.inference.pipeline
assert "torch._dynamo" not in sys.modules
import torch_geometric
assert torch_geometric.is_torch_instance(torch.nn.ReLU(), torch.nn.ReLU)
assert sys.modules["torch._dynamo"].__file__
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_every_detector_boxes_the_same_place_whatever_its_view(pipeline):
    body = phantom(left=25)
    lesion = pipeline.examine(stack_of(body), threshold=0.5).detections[Side.LEFT].lesion
    boxes_mm = lesion.box_mm[lesion.confidence.mean(axis=1).argmax()]
    centres_mm = (boxes_mm[:, :2] + boxes_mm[:, 2:]) / 2
    assert np.abs(centres_mm - body.points_mm(Organ.LEFT_LESION).mean(axis=0)[:2]).max() < 2.5


def test_a_mass_alone_does_not_count_as_a_normal_gland(pipeline):
    detections = pipeline.examine(stack_of(phantom()), threshold=0.5).detections[Side.LEFT]
    mass = replace(
        detections,
        gland=replace(detections.gland, confidence=detections.gland.confidence * 0.05),
        lesion=detections.gland,
    )
    assert mass.either.confidence.max() > 0.5
    assert mass.normal.confidence.max() <= 0.1
