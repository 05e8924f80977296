"""What the headers say about kind, kernel and body part."""

import pytest
from numpy.testing import assert_array_equal
from pydicom import Dataset, uid

from mmga.inference.data.study import Kernel
from mmga.inference.dicom.body_parts import elsewhere
from mmga.inference.dicom.kernels import classify_kernel
from support import scans


@pytest.mark.parametrize(
    "values",
    [
        {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "AVERAGE"]},
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MPR"]},
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"]},
        dict.fromkeys(["ImageType", "ConvolutionKernel", "Manufacturer", "SliceThickness", "AcquisitionNumber"]),
        dict.fromkeys(["PatientName", "PatientID", "PatientSex", "StudyDate", "Modality", "FrameOfReferenceUID"]),
        {"RescaleType": "US"},
        {"RescaleType": "Houndsfield Unit"},
        {"SeriesDescription": "source for MIP"},
    ],
    ids=str,
)
def test_these_are_analysed(read, body, images, values):
    study = read(scans.changed(images, **values))

    assert_array_equal(scans.volume(study), body.hu)
    assert study.declined == study.unreadable == ()


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "MIP"]}, "projections or renderings, such as MIPs"),
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "CT_SOM5 MIP"]}, "projections or renderings, such as MIPs"),
        ({"ImageType": ["DERIVED", "PRIMARY", "VOLUME", "MAX_IP"]}, "projections or renderings, such as MIPs"),
        ({"ImageType": "DERIVED", "SeriesDescription": "Ax mip 10mm"}, "projections or renderings, such as MIPs"),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "screen captures"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizers"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_SPECIFIC"]}, "images whose values are not HU"),
        ({"RescaleType": "MGML"}, "images whose values are not HU"),
        ({"RescaleType": "HU_MOD"}, "images whose values are not HU"),
        ({"PhotometricInterpretation": "RGB", "SamplesPerPixel": 3}, "colour images"),
        ({"PhotometricInterpretation": "PALETTE COLOR"}, "colour images"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "images that are not axial"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage}, "objects that are not CT images"),
        ({"SOPClassUID": uid.MRImageStorage, "Modality": "MR"}, "objects that are not CT images"),
    ],
)
def test_these_are_declined(read, images, values, reason):
    study = read(scans.changed(images[:2], **values))

    assert (study.stacks, study.declined, study.unreadable) == ((), (reason,), ())


KERNELS = {
    Kernel.SOFT: r"STANDARD SOFT STD+ B30f B31s I30f\1 Br38f\3 Bf44 Qr40d H31s FC08 FC13-H FC18 BODY_SHARP B_SOFT_B",
    Kernel.BONE: r"BONE BONEPLUS BONE+ LUNG EDGE B60s B70f I70h\2 Br59s Hr68 U90u FC30 FC35 FC52 FC81 B_SHARP_C",
    Kernel.UNKNOWN: "B YB 11 OTHER CHEST FC99 K7 XYZ50",
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_kernel_names(kernel):
    assert {name: classify_kernel(name) for name in KERNELS[kernel].split()} == dict.fromkeys(
        KERNELS[kernel].split(), kernel
    )


def test_philips_letters_and_descriptions():
    names = ["B", "UB", "IMR1,Soft Tissue", "D", "YB", "IMR1,Body SharpPlus", ""]

    kernels = [classify_kernel(name, manufacturer="Philips") for name in names]

    assert kernels == [Kernel.SOFT] * 3 + [Kernel.BONE] * 3 + [Kernel.UNKNOWN]
    assert classify_kernel("", description="L-spine bone 1mm") is Kernel.BONE
    assert classify_kernel("STANDARD", description="bone window") is Kernel.SOFT


@pytest.mark.parametrize(
    ("body_part", "description", "expected"),
    [
        ("HEAD", "", "head"),
        ("HEADNECK", "CTA", "head"),
        ("CSPINE", "CT cervical spine", "neck"),
        ("", "CT C-Spine w/o", "neck"),
        ("", "CT_KNEE_RT", "limb"),
        ("EXTREMITY", "", "limb"),
        ("", "", None),
        ("SPINE", "C-spine", None),
        ("LSPINE", "", None),
        ("HIP", "", None),
        ("NECK", "neck chest abdomen", None),
        ("NECKCHESTABDOMEN", "", None),
        ("HEAD", "Polytrauma", None),
        ("HEAD", "Kopf Hals Thorax", None),
        ("CSPINE", "CT C-spine T-spine", None),
        ("NECK", "CT N/C/A/P", None),
        ("", "PET CT skull base to mid thigh", None),
        ("", "routine head first arms up", None),
        ("LEG", "CTA runoff", None),
        ("PARTIALBODY", "head", None),
    ],
)
def test_elsewhere(body_part, description, expected):
    assert elsewhere(body_part, description=description) == expected


def test_kernel_and_body_part_are_found_in_functional_groups(read, images):
    (whole,) = scans.enhanced(scans.changed(images, ConvolutionKernel="Hr68", BodyPartExamined=None))
    anatomy = Dataset()
    region = Dataset()
    region.CodeMeaning = "Brain"
    anatomy.AnatomicRegionSequence = [region]
    whole.SharedFunctionalGroupsSequence[0].FrameAnatomySequence = [anatomy]

    (stack,) = read([whole]).stacks

    assert (stack.kernel, stack.other_body_part) == (Kernel.BONE, "head")


def test_a_stack_is_elsewhere_only_when_all_of_it_is(read, images):
    (stack,) = read(scans.changed(images[:3], BodyPartExamined="NECK") + images[3:]).stacks

    assert stack.other_body_part is None
