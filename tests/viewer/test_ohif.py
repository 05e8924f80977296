"""Reports as a radiologist meets them. Each test leaves screenshots in its temporary folder."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from mmga.inference.data.findings import Decision, Signer
from mmga.inference.measuring.at_point import NOT_OUTLINED
from mmga.sr_writer.canvas import YELLOW
from mmga.sr_writer.comprehensive_sr import as_comprehensive
from mmga.sr_writer.report import build_report
from mmga.sr_writer.wording import impression
from support import scans
from support.browser import open_page, run_chromium
from support.findings import CLEAR, CUT_OFF, ball_scan, findings_on, flagged_on, measured, with_lesion
from support.ohif import Viewer, run_ohif
from support.peers import storescu

SR, IMAGES = 9001, 9002
SQUARE_MM = (1.5, 1.5)  # OHIF misplaces any 2D coordinates on oblong pixels: it swaps the two spacings.


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with (
        run_ohif(tmp_path_factory.mktemp("orthanc")) as (orthanc, address),
        run_chromium(webgl=True) as browser,
        open_page(browser, viewport={"width": 1200, "height": 640}) as page,
    ):
        yield orthanc, Viewer(page, address)


@pytest.fixture
def viewer(site, tmp_path):
    _, viewer = site
    yield viewer
    viewer.page.screenshot(path=tmp_path / "last.png")
    assert viewer.errors == []


@pytest.fixture
def open_report(site, viewer, tmp_path):
    """Store a scan with its report on ``sides(stack)``, and open the SR."""

    def run(sides, *, images=None, plain=False, signer=None):
        scans.save(scans.changed(images or ball_scan(pixel_mm=SQUARE_MM), PatientID=tmp_path.name), tmp_path / "sent")
        study = scans.read_study(tmp_path / "sent")
        findings = replace(findings_on(study, *sides(study.stacks[0])), signer=signer)
        report, *others = build_report(findings, extras=("gsps", "kos", "seg"))
        scans.save([as_comprehensive(report) if plain else report, *others], tmp_path / "sent")
        storescu(tmp_path / "sent", port=site[0].port, called=site[0].ae_title)
        viewer.open_study(study.uid)
        viewer.open_series(SR)
        return findings, others

    return run


def assert_boxed(viewer, lesion, *, words):
    """The viewer shows the key slice, with a closed line about the ball and one label that holds these words."""
    key = lesion.key_slice.image
    on_key_slice = f"shown.instance === '{key.sop_instance_uid}' && shown.frame === {key.frame or 1}"
    shown = viewer.wait_for(f"shown => shown?.labels.flat().join().includes('{words}') && {on_key_slice}")
    (box,) = (np.array(line) for line in shown["lines"] if len(line) >= 5)
    x, y, z = lesion.centre_mm
    assert [*box.min(axis=0), *box.max(axis=0)] == pytest.approx([x - 12, y - 12, z, x + 12, y + 12, z], abs=0.3)
    (label,) = shown["labels"]
    return label


def test_a_measured_lesion_is_boxed_on_its_slice_and_its_key_image_opens(viewer, open_report, tmp_path):
    findings, (key_image, *_) = open_report(lambda stack: (measured(flagged_on(stack, offset=1)), CUT_OFF))

    label = assert_boxed(viewer, findings.left.lesion, words="Certainty of Finding: 93")
    viewer.page.screenshot(path=tmp_path / "box.png")
    assert {"Long axis: 24.30 mm", "Short axis: 17.80 mm", "Attenuation Coefficient: 31.60 [hnsf'U]"} <= set(label)

    viewer.open_series(IMAGES)
    viewer.wait_for(f"shown => shown?.instance === '{key_image.SOPInstanceUID}'")
    screen = Image.open(io.BytesIO(viewer.page.locator("canvas.cornerstone-canvas").screenshot())).convert("RGB")
    assert (np.abs(np.asarray(screen, int) - YELLOW).max(axis=-1) < 40).sum() > 1000


def test_each_of_two_lesions_is_boxed_on_its_own_slice(viewer, open_report):
    findings, _ = open_report(lambda stack: (flagged_on(stack, offset=1), flagged_on(stack, x_mm=-40, offset=-1)))

    assert_boxed(viewer, findings.left.lesion, words="Left adrenal gland")
    viewer.page.locator("[data-cy=viewport-action-arrows-right]").click()
    assert_boxed(viewer, findings.right.lesion, words="Right adrenal gland")


def test_the_plain_sr_is_boxed_on_a_prone_scan(viewer, open_report):
    images = scans.prone(ball_scan(pixel_mm=SQUARE_MM))

    findings, _ = open_report(lambda stack: (CLEAR, flagged_on(stack, x_mm=-40, offset=-1)), images=images, plain=True)

    assert_boxed(viewer, findings.right.lesion, words="Right adrenal gland")


@pytest.mark.parametrize(
    "sides",
    [(replace(CLEAR, gland_ml=4.2, opinions={"forest": 0.1}), CLEAR), (CUT_OFF, CUT_OFF)],
    ids=["clear", "not assessed"],
)
def test_a_report_without_a_box_shows_as_text(viewer, open_report, sides):
    findings, _ = open_report(lambda stack: sides)

    viewer.wait_for(f"(shown, text) => text.includes({json.dumps(impression(findings))})")


def test_a_cut_off_mass_of_uncertain_side_with_a_second_lesion_is_drawn(open_report, viewer):
    def sides(stack):
        second = measured(flagged_on(stack, x_mm=-40, offset=2)).lesion
        left = with_lesion(flagged_on(stack), long_axis_mm=None, at_least_mm=24.0, unmeasured="cut off", second=second)
        return replace(left, orientation_conflict="the anatomy looks mirrored"), CUT_OFF

    findings, _ = open_report(sides)

    label = assert_boxed(viewer, findings.left.lesion, words="24")
    assert "left" not in " ".join(label).lower()


def test_a_signed_report_shows_a_confirmed_lesion_and_one_that_was_added_with_no_size(open_report, viewer):
    def sides(stack):
        left = replace(measured(flagged_on(stack, offset=1)), decision=Decision.CONFIRMED)
        right = flagged_on(stack, x_mm=-40, offset=-1)
        right = with_lesion(right, long_axis_mm=None, outline=(), unmeasured=NOT_OUTLINED)
        return left, replace(right, decision=Decision.ADDED)

    findings, _ = open_report(sides, signer=Signer("Röntgen^Anna", "mmga node MMGA", 1.8e9))

    assert findings.is_verified
    assert_boxed(viewer, findings.left.lesion, words="Long axis: 24.30 mm")
    viewer.page.locator("[data-cy=viewport-action-arrows-right]").click()
    assert_boxed(viewer, findings.right.lesion, words="Right adrenal gland")
