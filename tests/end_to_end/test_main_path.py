"""A real CT goes from DCMTK to `mmga serve`, on default settings, and the report to Orthanc."""

import json
import subprocess
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from pydicom.uid import generate_uid

from mmga.inference.data.findings import Side
from mmga.training.data.body import LESION, Body
from mmga.training.simulation.lesions import insert_nodule
from support.commands import MMGA, records, save_series, serving_node, wait_for_deliveries
from support.peers import dciodvfy, run_orthanc, storescu, wait_until
from support.results import boxes, flags
from support.shared import dicom_archive

LEFT_GLAND_MM = (23.0, -129.0, -729.7)
"""Where the limbs of this patient's left gland meet: model-labelled, from pictures."""


def with_nodule(images):
    """Grow a nodule in the images and give them new UIDs. Returns its mask in each instance."""
    images.sort(key=lambda image: float(image.ImagePositionPatient[2]))
    first = images[0]
    slope = float(first.RescaleSlope)
    intercept = float(first.RescaleIntercept)
    hu = np.stack([image.pixel_array for image in images]).astype(np.float32) * slope + intercept
    spacing_mm = (*map(float, first.PixelSpacing), images[1].ImagePositionPatient[2] - first.ImagePositionPatient[2])
    body = Body(hu, np.zeros(hu.shape, np.uint8), spacing_mm, tuple(map(float, first.ImagePositionPatient)))
    grown = insert_nodule(body, Side.LEFT, centre_mm=LEFT_GLAND_MM, diameter_mm=25, seed=0)
    uids = {"StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid()}
    for image, plane in zip(images, grown.hu, strict=True):
        image.PixelData = ((plane - intercept) / slope).round().clip(0).astype(image.pixel_array.dtype).tobytes()
        image.update(uids | {"SOPInstanceUID": generate_uid()})
    return {image.SOPInstanceUID: mask for image, mask in zip(images, grown.labels == LESION[Side.LEFT], strict=True)}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Both studies have been through the node. The PACS holds their reports, and one CT image of each."""
    folder = tmp_path_factory.mktemp("site")
    published = dicom_archive("kits-00000-plain")
    images = [pydicom.dcmread(path) for path in published.iterdir()]
    published_uid = images[0].StudyInstanceUID
    masks = with_nodule(images)
    grown = save_series(images, folder / "nodule")

    def mmga(*arguments):
        return subprocess.run([MMGA, *arguments], cwd=folder, capture_output=True, text=True, check=True).stdout

    with run_orthanc(folder / "orthanc") as pacs, serving_node(folder, pacs=pacs) as port:
        for scan in (published, grown):
            storescu(min(scan.iterdir()), port=pacs.port, called=pacs.ae_title)
            storescu(scan, port=port)
        wait_for_deliveries(folder, 2)
        results = [stored for stored in pacs.datasets() if stored.Modality != "CT"]
        reports = {result.StudyInstanceUID: result for result in results if result.Modality == "SR"}
        yield SimpleNamespace(
            pacs=pacs,
            mmga=mmga,
            results=results,
            published=reports[published_uid],
            grown=reports[images[0].StudyInstanceUID],
            masks=masks,
        )


def test_both_reports_are_filed_with_their_images_under_one_patient(site):
    (patient,) = site.pacs.get("/patients?expand")

    assert patient["MainDicomTags"]["PatientID"] == "KiTS-00000"
    modalities = [
        sorted(series["MainDicomTags"]["Modality"] for series in site.pacs.get(f"/studies/{study}/series"))
        for study in patient["Studies"]
    ]
    assert [(each[0], each.count("SR")) for each in modalities] == [("CT", 1)] * 2
    assert {str(result.PatientName) for result in site.results} == {"KiTS-00000"}


def test_both_glands_of_the_published_scan_are_assessed(site):
    assert "Undetermined" not in flags(site.published).values()


def test_the_nodule_is_flagged_on_its_side_with_the_box_on_it(site):
    assert flags(site.grown) == {"left": "Present", "right": flags(site.published)["right"]}
    assert site.grown.SeriesDescription == "MMGA adrenal FLAGGED"

    image, (x0, y0, x1, y1) = boxes(site.grown)["left"]
    nodule = site.masks[image.ReferencedSOPInstanceUID]
    inside = nodule[round(y0) : round(y1), round(x0) : round(x1)]
    assert inside.sum() >= 0.7 * nodule.sum() > 0
    assert inside.mean() >= 0.4

    pictures = [
        each for each in site.results if each.StudyInstanceUID == site.grown.StudyInstanceUID and "Rows" in each
    ]
    key = min(pictures, key=lambda picture: picture.InstanceNumber)
    assert key.SourceImageSequence[0].ReferencedSOPInstanceUID == image.ReferencedSOPInstanceUID
    assert len(pictures) >= 3


def test_dciodvfy_finds_no_error(site):
    assert [error for result in site.results for error in dciodvfy(result)] == []


def test_an_admin_sees_it_and_can_resend_without_duplicates(site):
    def delivered():
        return json.loads(site.mmga("status", "--json"))["deliveries"]["pacs"].get("delivered")

    assert site.mmga("status") == "Node: running\nStudies: 2 reported\nDeliveries to pacs: 2 delivered\n"
    assert site.mmga("resend", site.grown.StudyInstanceUID) == "Deliveries queued: 1\n"
    wait_until(lambda: delivered() == 3)
    assert site.pacs.count() == len(site.results) + 2
    assert "resend" in [event["action"] for event in records(site.mmga("audit", site.grown.StudyInstanceUID))]
    assert site.mmga("acknowledge") == "Problems cleared: 0\n"
