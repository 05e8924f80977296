"""From the paths that a person gave to the studies in them."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from mmga.inference.data.study import Study
from mmga.inference.dicom.identity import derived_uid
from mmga.inference.dicom.reader import Problem, find_files, read_studies
from mmga.inference.dicom.slices import describe
from mmga.inference.dicom.tags import InputError
from mmga.inference.files.dicomdir import listed_files
from mmga.inference.files.zip_files import unpack

if TYPE_CHECKING:
    from mmga.inference.files.nifti import NiftiVolume

_ZIP = ".zip"
_NIFTI = (".nii", ".nii.gz")


@dataclass(frozen=True)
class FoundStudy:
    """A study, and where it was found."""

    headers: Study
    """That of a NIfTI volume has no stack yet."""
    folder: Path
    """Of one of its files. A folder in a zip file is named as if the zip file were a folder."""
    source: Path | None
    """The NIfTI volume, or else the zip file."""
    stamp: str
    """Changes with the path, size or time of any of its files."""
    volume: "NiftiVolume | None" = None

    def read(self) -> Study:
        """Give the study, ready to analyse. Raises as :meth:`NiftiVolume.read` does."""
        return self.volume.read() if self.volume else self.headers


@dataclass
class SearchResult:
    studies: list[FoundStudy] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    passed_over: int = 0
    """The count of zip and NIfTI files that were not read, because their folder has DICOM studies."""


@contextmanager
def search(
    paths: Sequence[Path],
    *,
    track: Callable[[list[Path]], Iterable[Path]] = iter,
    ignore: Callable[[Path], bool] = lambda path: False,
) -> Iterator[SearchResult]:
    """Give the studies at or below ``paths``, and the files that cannot be used. No file's content raises.

    A zip or NIfTI file is read if it is named, or if the named folder or zip file that holds it has no DICOM study:
    beside DICOM it is likely a copy. What was unpacked is deleted when the block ends. ``track`` wraps each list of
    files as it is read, and ``ignore`` leaves out files that were not named.
    """
    with ExitStack() as cleanup:
        yield _Search(cleanup, track).run(paths, ignore)


class _Search:
    def __init__(self, cleanup: ExitStack, track: Callable[[list[Path]], Iterable[Path]]) -> None:
        self._cleanup = cleanup
        self._track = track
        self._result = SearchResult()
        self._real_folder = cache(os.path.realpath)
        self._members: dict[Path, tuple[Path, Path]] = {}
        """For each unpacked file, its zip file and its name."""

    def run(self, paths: Sequence[Path], ignore: Callable[[Path], bool]) -> SearchResult:
        groups = [[file for file in self._files_of(path) if file == path or not ignore(file)] for path in paths]
        studies = self._read_dicom([file for group in groups for file in group])
        archives = self._wanted(groups, studies, (_ZIP,))
        if archives:
            # Together, since the series of a study often come in a zip file each.
            unpacked = [self._unpack(archive) for archive in self._track(archives)]
            studies += self._read_dicom([file for group in unpacked for file in group])
            groups += unpacked
        self._result.studies += map(self._found, studies)
        for path in self._wanted(groups, studies, _NIFTI):
            with self._noting_problem(path):
                self._result.studies.append(self._found_volume(path))
        return self._result

    def _files_of(self, path: Path) -> list[Path]:
        if path.name.upper() == "DICOMDIR" and path.is_file():
            with self._noting_problem(path):
                return listed_files(path)
            return []
        return list(find_files([path]))

    def _read_dicom(self, files: list[Path]) -> list[Study]:
        others = (_ZIP, *_NIFTI)
        studies, problems = read_studies(self._track([file for file in files if not _is_one_of(file, others)]))
        self._result.problems += (Problem(self._name(problem.path), problem.reason) for problem in problems)
        return studies

    def _wanted(self, groups: list[list[Path]], studies: list[Study], suffixes: tuple[str, ...]) -> list[Path]:
        """The files with these endings in the groups that have no image of a study, each once."""
        images = {path for study in studies for path in _paths_of(study)}
        wanted: dict[str, Path] = {}
        beside_dicom: set[str] = set()
        for group in groups:
            files = {os.path.realpath(file): file for file in group if _is_one_of(file, suffixes)}
            if images.isdisjoint(group):
                wanted |= files
            else:
                beside_dicom |= files.keys()
        self._result.passed_over += len(beside_dicom - wanted.keys())
        return list(wanted.values())

    def _unpack(self, archive: Path) -> list[Path]:
        with self._noting_problem(archive):
            temporary = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mmga-"))
            names, damaged = unpack(archive, Path(temporary, "files"))
            self._members |= {file: (archive, name) for file, name in names.items()}
            self._result.problems += (Problem(name, reason) for name, reason in damaged.items())
            inner = [name for file, name in names.items() if _is_one_of(file, (_ZIP,))]
            self._result.problems += (Problem(name, "is a zip file in a zip file: unpack it first") for name in inner)
            return list(names)
        return []

    def _found(self, study: Study) -> FoundStudy:
        path = study.reference.path
        archive = self._members[path][0] if path in self._members else None
        return FoundStudy(study, self._name(path).parent, archive, self._stamp(_paths_of(study)))

    def _found_volume(self, path: Path) -> FoundStudy:
        from mmga.inference.files.nifti import NiftiVolume  # DICOM alone is spared the import of nibabel.

        name = self._name(path)
        volume = NiftiVolume.open(path, uid=derived_uid(os.path.realpath(name)))
        return FoundStudy(Study(volume.uid, volume.reference, ()), name.parent, name, self._stamp([path]), volume)

    def _name(self, path: Path) -> Path:
        return self._members[path][1] if path in self._members else path

    def _stamp(self, files: Iterable[Path]) -> str:
        facts = set()
        for file in files:
            on_disk, name = self._members.get(file, (file, file))
            try:
                status = on_disk.stat()
            except OSError:  # It went since its header was read, which the analysis will say.
                continue
            facts.add((self._real_folder(name.parent), name.name, status.st_size, status.st_mtime_ns))
        return hashlib.sha256(ascii(sorted(facts)).encode()).hexdigest()

    @contextmanager
    def _noting_problem(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self._result.problems.append(Problem(self._name(path), describe(error, otherwise="cannot be read")))


def _is_one_of(file: Path, suffixes: tuple[str, ...]) -> bool:
    return file.name.lower().endswith(suffixes) and file.is_file()


def _paths_of(study: Study) -> set[Path]:
    return {
        study.reference.path,
        *(each.image.path for stack in study.stacks + study.reformats for each in stack.slices),
    }
