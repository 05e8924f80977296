"""From files to studies. Reads each header once and no pixels, and imports no torch.

>>> from pydicom import examples
>>> studies, problems = read_studies(find_files([examples.get_path("ct")]))
>>> studies[0].stacks[0].slices[0].hu().shape
(128, 128)
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mmga.common.patient import Patient
from mmga.inference.data.study import ImageRef, Stack, Study
from mmga.inference.dicom.codestreams import TRUNCATED
from mmga.inference.dicom.frames import read_frames
from mmga.inference.dicom.header import Header, NotDicomError, read_header
from mmga.inference.dicom.identity import Identity, StudyKey
from mmga.inference.dicom.image_type import NOT_AXIAL, NOT_CT
from mmga.inference.dicom.planes import is_axial
from mmga.inference.dicom.slices import DicomSlice, describe, name_of
from mmga.inference.dicom.stacks import build_stacks
from mmga.inference.dicom.syntaxes import SOP_CLASSES
from mmga.inference.dicom.tags import InputError, quoted, silence_pydicom

_DAMAGED = "has a damaged or incomplete header"
_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_FEWEST_SLICES = 3
"""Fewer are no reformat, and no series that was split up."""
SERIES_ASSUMED = "Every image has a series UID of its own, so they were read as one series."


@dataclass(frozen=True)
class Problem:
    """A file that cannot be used. ``f"{path} {reason}"`` is a sentence, and the reason names no patient."""

    path: Path
    reason: str


def find_files(paths: Iterable[Path]) -> Iterator[Path]:
    """The files at and below ``paths``, in order of name. Links are followed, and each folder is entered once.

    A path that is missing or cannot be listed is yielded too, so that :func:`read_studies` names the cause.
    """
    entered: set[str] = set()
    pending = list(paths)[::-1]
    while pending:
        path = pending.pop()
        try:
            with os.scandir(path) as listing:
                names = [entry.name for entry in listing if not entry.name.startswith("._")]  # macOS's sidecars
        except OSError:
            yield path
            continue
        real = os.path.realpath(path)
        if real not in entered:
            entered.add(real)
            pending += (path / name for name in sorted(names, reverse=True))


def read_studies(files: Iterable[Path]) -> tuple[list[Study], list[Problem]]:
    """One study for each Study Instance UID and patient, in order of first appearance, and the damaged files.

    No file's content raises. What is not DICOM is passed over, unless its name says that it should be.
    """
    silence_pydicom()
    drafts: dict[StudyKey, _Draft] = {}
    by_uid: dict[str, list[_Draft]] = defaultdict(list)
    problems = []
    for path in files:
        try:
            _add_file(path, drafts, by_uid)
        except NotDicomError as error:
            if path.suffix.lower() in _DICOM_SUFFIXES:
                problems.append(Problem(path, str(error)))
        except Exception as error:  # pydicom has no one class for damage
            problems.append(Problem(path, describe(error, otherwise=_DAMAGED)))
    return [draft.study() for draft in dict.fromkeys(drafts.values())], problems


@dataclass(eq=False)
class _Draft:
    """A study while its files are being read."""

    uid: str
    patient: Patient
    reference: ImageRef
    series: dict[str, list[DicomSlice]] = field(default_factory=lambda: defaultdict(list))
    assumptions: dict[str, tuple[str, ...]] = field(default_factory=dict)
    declined: set[str] = field(default_factory=set)
    unreadable: dict[str, list[ImageRef]] = field(default_factory=lambda: defaultdict(list))

    def add_ct(self, header: Header, identity: Identity) -> None:
        image = identity.image
        if self.reference.sop_class_uid not in SOP_CLASSES:
            self.reference = image
        try:
            slices, declined = read_frames(header, image)
        except Exception as error:
            self.unreadable[describe(error, otherwise=_DAMAGED)].append(image)
            raise
        self.declined.update(declined)
        self.series[image.series_uid] += slices
        self.assumptions[image.series_uid] = identity.assumptions
        if any(each.span is None for each in slices):
            raise InputError(TRUNCATED)

    def study(self) -> Study:
        stacks: list[Stack] = []
        unreadable = []
        for cause, (first, *others) in self.unreadable.items():
            more = f" (and {len(others)} more)" if others else ""
            unreadable.append(f"{name_of(first)} {cause}{more}")
        self._rejoin_single_images()
        for series_uid, slices in sorted(self.series.items()):
            try:
                stacks += build_stacks(series_uid, slices, assumptions=self.assumptions[series_uid])
            except InputError as error:
                unreadable.append(f"series {quoted(series_uid)} {error}")
        axial = []
        reformats = []
        for stack in stacks:
            if is_axial(stack.slices[0].plane.normal):
                axial.append(stack)
            elif len(stack.slices) >= _FEWEST_SLICES or stack.flaw:
                reformats.append(stack)
            else:
                self.declined.add(NOT_AXIAL)
        reference = next((stack.slices[0].image for stack in axial + reformats), self.reference)
        return Study(
            self.uid, reference, tuple(axial), tuple(sorted(self.declined)), tuple(unreadable), tuple(reformats)
        )

    def _rejoin_single_images(self) -> None:
        """Some anonymisers give each image a series UID of its own. Images that are alike go under the lowest."""
        alike = defaultdict(list)
        for series_uid, slices in sorted(self.series.items()):
            if len(slices) == 1:
                made = slices[0].reconstruction
                alike[made.kernel, made.contrast, made.derived, slices[0].thickness_mm, slices[0].form].append(
                    series_uid
                )
        for first, *others in alike.values():
            if 1 + len(others) >= _FEWEST_SLICES:
                self.series[first] += [self.series.pop(series_uid)[0] for series_uid in others]
                self.assumptions[first] += (SERIES_ASSUMED,)


def _draft_for(identity: Identity, with_uid: list[_Draft]) -> _Draft:
    """The study whose patient the image does not contradict. Otherwise a new one, which joins ``with_uid``."""
    key = identity.study
    patient = Patient(key.patient_id, key.issuer, key.person)
    for draft in with_uid:
        if draft.patient.agrees_with(patient):
            draft.patient = draft.patient.completed_by(patient)
            return draft
    with_uid.append(_Draft(key.uid, patient, identity.image))
    return with_uid[-1]


def _add_file(path: Path, drafts: dict[StudyKey, _Draft], by_uid: dict[str, list[_Draft]]) -> None:
    header = read_header(path)
    identity = Identity.of(header.tags, path)
    sop_class = identity.image.sop_class_uid
    if not header.pixels and not header.tags.texts("StudyInstanceUID"):
        if (header.tags.text("MediaStorageSOPClassUID") or sop_class) in ("", *SOP_CLASSES):
            raise InputError(_DAMAGED)
        return  # a DICOMDIR, or another object that belongs to no study
    if not sop_class:
        raise InputError("has no SOP Class UID")
    if identity.study not in drafts:
        drafts[identity.study] = _draft_for(identity, by_uid[identity.study.uid])
    draft = drafts[identity.study]
    if sop_class in SOP_CLASSES:
        draft.add_ct(header, identity)
    else:
        draft.declined.add(NOT_CT)
