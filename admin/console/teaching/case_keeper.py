"""Keep each study's teaching cases in step with its reads. It runs in the console's process, so it delays no report."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sqlalchemy import func, select

from mmga.admin.console.teaching.judged_sides import JudgedSide, judged_studies, judgements
from mmga.admin.console.web.dependencies import Site
from mmga.common import logs
from mmga.common.files import make_folder, write_then_rename
from mmga.inference.data.study import Stack
from mmga.inference.data.volume import Volume
from mmga.inference.dicom.reader import read_studies
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.held_files import series_files
from mmga.scp.ledger.tables import EventRow, SeriesRow, StudyRow
from mmga.scp.policy.stored_lesions import on_slices
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow.retention import is_short_of_room
from mmga.training.data.teaching_case import TeachingCase, middle_of

_EVERY_S = 2.0
_NEAR_GLAND_MM = 40.0
"""A lesion further from where the detectors placed the gland is the better guide to where it is."""


class CaseKeeper:
    """Follows the audit trail, in which every read, signature and correction names its study."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._data = DataFolder(site.settings.node.data_dir)
        self._last_event = 0
        self._was_cutting: bool | None = None

    def run(self) -> None:
        """Take steps until the process ends."""
        while True:
            try:
                self.step()
            except Exception:
                logs.failure("teaching cases failed")
            time.sleep(_EVERY_S)

    def step(self) -> None:
        """Cut the cases that are due, and delete those that no read supports, even while ``keep_cases`` is off."""
        settings = self._site.settings
        is_cutting = settings.learning.keep_cases and not is_short_of_room(settings)
        if settings.learning.keep_cases and not is_cutting and self._was_cutting is not False:
            logs.warning("teaching cases wait", detail="the disk is short of room: free some, or cases will be lost")
        with self._site.reading.begin() as tx:
            last_event = tx.scalar(select(func.max(EventRow.id))) or 0
            numbers = self._changed(tx) if is_cutting == self._was_cutting else self._all(tx)
        for number in sorted(numbers):
            try:
                if is_cutting or self._data.teaching(number).exists():
                    self._update(number, is_cutting=is_cutting)
            except Exception:
                logs.failure("teaching case failed", study=number)
        self._last_event = last_event
        self._was_cutting = is_cutting

    def _changed(self, tx: Transaction) -> set[int]:
        named = tx.scalars(select(EventRow.study_id).where(EventRow.id > self._last_event))
        return {number for number in named if number}

    def _all(self, tx: Transaction) -> set[int]:
        held = select(SeriesRow.study_id).where(SeriesRow.study_id.in_(judged_studies()), SeriesRow.instance_count > 0)
        return {*tx.scalars(held), *self._data.studies_that_teach()}

    def _update(self, number: int, *, is_cutting: bool) -> None:
        folder = self._data.teaching(number)
        with self._site.reading.begin() as tx:
            study = tx.get(StudyRow, number)
            judged_sides = judgements(tx, study) if study else []  # Even disputed ones, which may yet be settled.
            wanted = {folder / each.file_name: each for each in judged_sides if each.is_placed}
            missing = {path: each for path, each in wanted.items() if is_cutting and not path.exists()}
            files = {path: self._files(tx, number, each) for path, each in missing.items()}
        for path in set(folder.glob("*")) - wanted.keys():
            path.unlink(missing_ok=True)
        for path, judged in missing.items():
            case = _cut(judged, files[path])
            if case:
                self._save(number, path, case.encode())

    def _files(self, tx: Transaction, number: int, judged: JudgedSide) -> list[Path]:
        names = series_files(tx, number, judged.shown.finding.series_uid).values()
        return [self._data.study(number) / name for name in names]

    def _save(self, number: int, path: Path, content: bytes) -> None:
        """An erasure deletes the rows and then the files. So a file that is written while its row stands goes too."""
        with self._site.writing.begin() as tx:
            if tx.get(StudyRow, number):
                make_folder(path.parent)
                with write_then_rename(path, durable=True) as temporary:
                    temporary.write_bytes(content)


def _cut(judged: JudgedSide, files: Sequence[Path]) -> TeachingCase | None:
    """None if the side was judged on a reformat, or on images that are gone or unreadable."""
    studies, _ = read_studies(files)
    stack = next((stack for study in studies for stack in study.stacks if _shows(stack, judged)), None)
    if stack is None:
        return None
    with ThreadPoolExecutor(1) as threads:
        volume = Volume(stack, threads=threads)
        lesion = on_slices(judged.shown.place, stack.slices) if judged.shown.place else None
        gland_mm = judged.gland_mm
        if lesion:
            middle_mm = middle_of(lesion, volume)
            if not gland_mm or (judged.lesion and math.dist(gland_mm, middle_mm) > _NEAR_GLAND_MM):
                gland_mm = middle_mm
        assert gland_mm, "a judged side has a gland or a lesion"
        case = TeachingCase.cut(volume, judged.side, gland_mm, lesion)
    is_broken = any(gap.low_mm - _NEAR_GLAND_MM < gland_mm[2] < gap.high_mm + _NEAR_GLAND_MM for gap in volume.gaps())
    return None if is_broken else case


def _shows(stack: Stack, judged: JudgedSide) -> bool:
    if stack.flaw:
        return False
    if judged.shown.place:
        return on_slices(judged.shown.place, stack.slices) is not None
    assert judged.gland_mm, "a judged side has a gland or a lesion"
    x, y, z = judged.gland_mm
    return bool(stack.slices[0].plane.z_at((x, y)) <= z <= stack.slices[-1].plane.z_at((x, y)))
