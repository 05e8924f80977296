"""The two main kinds of result object, built by highdicom: the SR, and the Secondary Capture of a key image."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
from highdicom import sc, sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset
from pydicom.uid import Comprehensive3DSRStorage, generate_uid

from mmga.inference.data.findings import Signer, StudyFindings
from mmga.sr_writer import wording
from mmga.sr_writer.concepts import PRIVATE_SCHEME
from mmga.sr_writer.content import boxed_images, content_items, root_item
from mmga.sr_writer.equipment import MANUFACTURER, MODEL_NAME, SERIES_DESCRIPTIONS
from mmga.sr_writer.key_images import KeyImage
from mmga.sr_writer.measurement_groups import TrackingUids
from mmga.sr_writer.predecessor import PredecessorDocument
from mmga.sr_writer.source import evidence


def structured_report(
    findings: StudyFindings, *, series_number: int, replaces: PredecessorDocument | None, tracking_uids: TrackingUids
) -> Dataset:
    """A Comprehensive 3D SR (PS3.3 A.35.13)."""
    cited = [
        evidence(
            study_uid=findings.study_uid,
            series_uid=image.series_uid,
            sop_class_uid=image.sop_class_uid,
            sop_instance_uid=image.sop_instance_uid,
        )
        for image in boxed_images(findings) or [findings.reference]
    ]
    report = sr.Comprehensive3DSR(
        evidence=cited,
        content=root_item(findings),
        series_instance_uid=generate_uid(None),
        series_number=series_number,
        instance_number=1,
        is_complete=True,
        previous_versions=[_cited_report(replaces)] if replaces else None,
        **common_arguments(findings),
    )
    # Given the whole tree, highdicom would copy, parse and search it, which takes as long as all the rest of a report.
    report.ContentSequence = content_items(findings, replaces=replaces, tracking_uids=tracking_uids)
    report.CodingSchemeIdentificationSequence = [
        CodingSchemeIdentificationItem(PRIVATE_SCHEME, name="mmga's own codes")
    ]
    if findings.signer and findings.is_verified:
        _verify(report, findings.signer)
    return report


def _verify(report: Dataset, signer: Signer) -> None:
    """PS3.3 C.17.2. highdicom would give the time of building for that of signing."""
    observer = Dataset()
    observer.VerifyingObserverName = signer.name
    observer.VerifyingObserverIdentificationCodeSequence = []
    observer.VerifyingOrganization = signer.organization
    observer.VerificationDateTime = datetime.fromtimestamp(signer.signed_at, UTC).strftime("%Y%m%d%H%M%S%z")
    report.VerificationFlag = "VERIFIED"
    report.VerifyingObserverSequence = [observer]


def secondary_capture(
    findings: StudyFindings, key_image: KeyImage, *, series_uid: str, series_number: int, instance_number: int
) -> Dataset:
    """A Secondary Capture Image (PS3.3 A.8.1). It has no pixel spacing, since its two panels differ in scale."""
    image = sc.SCImage(
        pixel_array=np.asarray(key_image.page),
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=key_image.orientation,
        study_instance_uid=findings.study_uid,
        series_instance_uid=series_uid,
        series_number=series_number,
        instance_number=instance_number,
        **common_arguments(findings),
    )
    image.ConversionType = "WSD"
    image.BodyPartExamined = "ABDOMEN"
    image.BurnedInAnnotation = "NO"  # It asks whether the pixels identify the patient.
    image.DerivationDescription = key_image.caption
    image.ImageComments = f"{wording.impression(findings)} {findings.algorithm.notice}"
    if key_image.source:
        source = Dataset()
        source.ReferencedSOPClassUID = key_image.source.sop_class_uid
        source.ReferencedSOPInstanceUID = key_image.source.sop_instance_uid
        if key_image.source.frame:
            source.ReferencedFrameNumber = key_image.source.frame
        image.SourceImageSequence = [source]
    return image


def common_arguments(findings: StudyFindings) -> dict[str, Any]:
    """Give highdicom's arguments for a new instance of any class, with a new SOP Instance UID."""
    return {
        "sop_instance_uid": generate_uid(None),
        "series_description": SERIES_DESCRIPTIONS[findings.verdict],
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": MODEL_NAME,
        "software_versions": findings.algorithm.version,
        "content_qualification": "RESEARCH",
    }


def _cited_report(predecessor: PredecessorDocument) -> Dataset:
    return evidence(
        study_uid=predecessor.study_uid,
        series_uid=predecessor.series_uid,
        sop_class_uid=Comprehensive3DSRStorage,
        sop_instance_uid=predecessor.sop_instance_uid,
    )
