"""A body as a series of CT Image instances (PS3.3 A.3). Imports no torch."""

from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import UID, CTImageStorage, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

from mmga.common.implementation import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from mmga.inference.dicom.identity import derived_uid
from mmga.training.data.body import Body

INTERCEPT_HU = -1024

_CONSTANT = {
    "SpecificCharacterSet": "ISO_IR 192",
    "SOPClassUID": CTImageStorage,
    "Modality": "CT",
    "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
    "StudyDate": "20250101",
    "StudyTime": "120000",
    "StudyID": "1",
    "StudyDescription": "Generated test scan",
    "BodyPartExamined": "ABDOMEN",
    "Manufacturer": "mmga",
    "PatientPosition": "HFS",
    "AcquisitionNumber": 1,
    "KVP": 120,
    "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
    "RescaleIntercept": INTERCEPT_HU,
    "RescaleSlope": 1,
    "WindowCenter": 40,
    "WindowWidth": 400,
    **dict.fromkeys(["PatientBirthDate", "PatientSex", "ReferringPhysicianName", "PositionReferenceIndicator"], ""),
}


def export_series(
    body: Body,
    *,
    patient_name: str = "PHANTOM^GENERATED",
    patient_id: str = "MMGA-PHANTOM",
    accession_number: str = "PHANTOM1",
    study_uid: str | None = None,
    series_uid: str | None = None,
    series_number: int = 1,
    kernel: str = "STANDARD",
) -> list[Dataset]:
    """One instance for each slice, from the feet up, with file meta, ready to save or send.

    UIDs that are not given are new. An instance's UID follows from the series' UID and its height, so exporting again
    under the same UIDs gives the same instances.

    >>> from mmga.training.phantom import make_phantom
    >>> for image in export_series(make_phantom()):
    ...     image.save_as(f"{image.InstanceNumber}.dcm", enforce_file_format=True)
    """
    study_uid = study_uid or generate_uid(None)
    series_uid = series_uid or generate_uid(None)
    (x_mm, y_mm, z_mm) = body.origin_mm
    (column_mm, row_mm, slice_mm) = body.spacing_mm
    shared: dict[Any, Any] = _CONSTANT | {
        "PatientName": patient_name,
        "PatientID": patient_id,
        "AccessionNumber": accession_number,
        "StudyInstanceUID": study_uid,
        "SeriesInstanceUID": series_uid,
        "FrameOfReferenceUID": derived_uid(study_uid, "frame of reference"),
        "SeriesNumber": series_number,
        "SeriesDescription": f"Axial {slice_mm:.3g} mm {kernel}",
        "ConvolutionKernel": kernel,
        "PixelSpacing": _decimals(row_mm, column_mm),
        "SliceThickness": _decimals(slice_mm),
    }
    images = []
    for index, hu in enumerate(body.hu):
        image = Dataset()
        image.update(shared)
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = _decimals(x_mm, y_mm, z_mm + index * slice_mm)
        image.SOPInstanceUID = derived_uid(series_uid, str(image.ImagePositionPatient[2]))
        image.file_meta = FileMetaDataset()
        image.file_meta.MediaStorageSOPClassUID = image.SOPClassUID
        image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.file_meta.ImplementationClassUID = UID(IMPLEMENTATION_CLASS_UID)
        image.file_meta.ImplementationVersionName = IMPLEMENTATION_VERSION_NAME
        stored = (hu.round() - INTERCEPT_HU).clip(0, 2**16 - 1).astype(np.uint16)
        image.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
        images.append(image)
    return images


def _decimals(*values: float) -> list[str]:
    return [format_number_as_ds(round(float(value), 6)) for value in values]
