import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest

from mmga.inference.files import zip_files
from mmga.inference.files.search import search
from mmga.training.data.dicom_export import export_series
from support.peers import dcmtk
from support.scans import block, save


@pytest.fixture
def scan(tmp_path, monkeypatch):
    """Six slices in ``SCAN``, and an empty temporary folder that must be empty again at the end."""
    monkeypatch.chdir(tmp_path)
    Path("tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    save(export_series(block()), Path("SCAN"), names=[f"IM{number}" for number in range(6)])
    yield sorted(Path("SCAN").iterdir())
    assert not list(Path("tmp").iterdir())


def pack(name, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(name, "w", method) as archive:
        for member, content in members.items():
            archive.writestr(member, content.read_bytes() if isinstance(content, Path) else content)


def found(*paths):
    """Where each study is and its count of slices, and the problems."""
    with search([Path(path) for path in paths]) as result:
        studies = [
            (str(each.source or each.folder), sum(len(stack.slices) for stack in each.read().stacks))
            for each in result.studies
        ]
        return studies, [f"{problem.path} {problem.reason}" for problem in result.problems]


def test_a_study_in_two_zip_files_is_one_and_no_name_steers_a_file(scan, tmp_path):
    names = ["../../up.dcm", str(tmp_path / "absolute.dcm"), "a\\b\\" + "long" * 100]
    pack("one.zip", dict(zip(names, scan[:3], strict=True)) | {"__MACOSX/._x.dcm": b"sidecar", "folder/": b""})
    pack("TWO.ZIP", {f"ct/{path.name}": path for path in scan[3:]} | {"ct/bad.dcm": b"words"})
    before = set(tmp_path.rglob("*"))

    assert found("one.zip", "TWO.ZIP") == ([("one.zip", 6)], ["TWO.ZIP/ct/bad.dcm is not a DICOM file"])
    assert set(tmp_path.rglob("*")) == before


def test_zip_and_nifti_files_in_a_folder_are_read_unless_it_has_dicom(scan):
    Path("packed").mkdir()
    hu = np.arange(-1000, 1000, dtype=np.int16).reshape(20, 20, 5)
    nibabel.Nifti1Image(hu, np.diag([1, 1, 2, 1])).to_filename("packed/ct.nii.gz")
    pack("packed/more.zip", {"inner/ct.nii.gz": Path("packed/ct.nii.gz")})
    assert found("packed") == ([("packed/ct.nii.gz", 5), ("packed/more.zip/inner/ct.nii.gz", 5)], [])

    shutil.move("packed", "SCAN")
    with search([Path("SCAN")]) as result:
        assert (len(result.studies), result.passed_over) == (1, 2)
    assert found("SCAN", "SCAN/packed/ct.nii.gz")[0] == [("SCAN", 6), ("SCAN/packed/ct.nii.gz", 5)]


def test_zip_files_past_a_limit_or_damaged_are_named(scan, monkeypatch):
    monkeypatch.setattr(zip_files, "_SMALL", 2**20)
    pack("bomb.zip", {"zeros": bytes(2**23)})
    pack("bzip.zip", {"a": scan[0]}, zipfile.ZIP_BZIP2)
    pack("nested.zip", {"bomb.zip": Path("bomb.zip")})
    pack("flipped.zip", {"a": b"first", "b": scan[0]}, zipfile.ZIP_STORED)
    Path("flipped.zip").write_bytes(Path("flipped.zip").read_bytes().replace(b"first", b"other"))
    Path("cut.zip").write_bytes(Path("bzip.zip").read_bytes()[:-30])

    studies, problems = found("bomb.zip", "bzip.zip", "nested.zip", "flipped.zip", "cut.zip")

    assert studies == [("flipped.zip", 1)]
    causes = ("the limit is 200", "another method", "zip file in a zip", "flipped.zip/a is damaged", "no zip file")
    assert [cause in problem for cause, problem in zip(causes, problems, strict=True)] == [True] * 5


def test_a_dicomdir_gives_just_the_files_that_it_lists(scan):
    subprocess.run([dcmtk("dcmmkdir"), "+r", "+I", "SCAN"], check=True, capture_output=True)
    save(export_series(block()), Path("OTHER"))
    assert found("DICOMDIR") == ([("SCAN", 6)], [])

    Path("SCAN").rename("scan")
    for path in scan[1:]:
        Path("scan", path.name).rename(str(path).lower())
    assert found("DICOMDIR") == ([("scan", 5)], ["SCAN/IM0 cannot be read: No such file or directory"])
    Path("DICOMDIR").write_text("words")
    assert found("DICOMDIR") == ([], ["DICOMDIR is no usable DICOMDIR: name its folder instead"])
