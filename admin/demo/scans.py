"""What the demo sends."""

from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from rich.progress import Progress

from mmga.admin.analyze.batch import report_problems
from mmga.common.errors import MmgaError
from mmga.common.terminal import warn
from mmga.inference.data.findings import Side
from mmga.inference.data.study import ImageRef
from mmga.inference.dicom.reader import find_files, read_studies
from mmga.training.data.dicom_export import export_series
from mmga.training.phantom import make_phantom


def phantom_scan() -> list[Dataset]:
    """Return the images of a phantom with a nodule of 25 mm on the left."""
    return export_series(make_phantom(nodules={Side.LEFT: 25}))


def own_scan(path: Path, bars: Progress) -> list[Dataset]:
    """Return the instances of every axial CT stack at or below ``path``. Raises :class:`MmgaError` if there is none.

    A truncated instance cannot be sent, and leaves a gap.
    """
    studies, problems = read_studies(bars.track(list(find_files([path])), description="Reading"))
    report_problems(problems, [path], has_study=bool(studies), tell=warn)
    damaged = {problem.path for problem in problems}
    images = ((study.uid, each.image) for study in studies for stack in study.stacks for each in stack.slices)
    sources = {image.path: (study_uid, image) for study_uid, image in images if image.path not in damaged}
    if not sources:
        causes = dict.fromkeys(cause for study in studies for cause in (*study.unreadable, *study.declined))
        raise MmgaError(f"no axial CT stack in {path}: {'; '.join(causes) or 'its images are truncated'}")
    return [_read(study_uid, image) for study_uid, image in sources.values()]


def _read(study_uid: str, image: ImageRef) -> Dataset:
    """With the UIDs that the reader gave it, since an anonymiser may have blanked those that C-STORE needs."""
    dataset = dcmread(image.path, force=True)
    implicit, _ = dataset.original_encoding
    dataset.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian)
    dataset.StudyInstanceUID = study_uid
    dataset.SeriesInstanceUID = image.series_uid
    dataset.SOPClassUID = image.sop_class_uid
    dataset.SOPInstanceUID = image.sop_instance_uid
    return dataset
