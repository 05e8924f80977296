"""Folders as people have them, whose images they are, and the limits."""

import gc
import logging
import os
import subprocess
import sys
import tracemalloc
import warnings
import zlib

import pytest
from numpy.testing import assert_array_equal
from pydicom import Dataset, uid
from pydicom.fileset import FileSet

from mmga.inference.dicom import stacks
from mmga.inference.dicom.header import read_attributes
from mmga.inference.dicom.identity import UIDS_ASSUMED
from mmga.inference.dicom.limits import MAX_INFLATED_BYTES, MIB
from mmga.inference.dicom.reader import find_files, read_studies
from mmga.training.data.dicom_export import export_series
from support import scans
from support.scans import changed, uids_in, uids_of


def read_all(*paths):
    studies, problems = read_studies(find_files(paths))
    return studies, {problem.path.name: problem.reason for problem in problems}


def test_a_cd_with_a_dicomdir_stray_files_and_a_loop_of_links(tmp_path, body, images):
    media = FileSet()
    for image in images:
        media.add(image)
    media.write(tmp_path)
    for name, content in {"README.txt": b"hello", "empty": b"", "viewer.exe": b"MZ" * 999, "._1.dcm": b"\0\5"}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "PT000000" / "up").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")

    (study,), problems = read_all(tmp_path, tmp_path / "PT000000")

    assert_array_equal(scans.volume(study), body.hu)
    assert (problems, study.declined, study.unreadable) == ({}, (), ())


def test_each_bad_file_is_named_and_stops_no_other(tmp_path, images):
    whole = scans.save(images, tmp_path)[0].read_bytes()
    at_study_uid = whole.index(images[0].StudyInstanceUID.encode())
    for name, content in {
        "empty.dcm": b"",
        "page.dcm": b"<html>404</html>",
        "in-meta": whole[:150],
        "in-uid": whole[: at_study_uid + 10],
        "unfilled": whole[:400] + bytes(8 * MIB),
    }.items():
        (tmp_path / name).write_bytes(content)

    (study,), problems = read_all(tmp_path, tmp_path / "absent")

    assert uids_in(study.stacks[0]) == uids_of(images)
    assert problems == {
        "empty.dcm": "is empty",
        "page.dcm": "is not a DICOM file",
        **dict.fromkeys(["in-meta", "in-uid", "unfilled"], "has a damaged or incomplete header"),
        "absent": "cannot be read: No such file or directory",
    }


@pytest.mark.parametrize("implicit", [False, True])
def test_a_bare_data_set_without_preamble_or_file_meta(tmp_path, body, images, implicit):
    for index, image in enumerate(images):
        del image.file_meta
        image.save_as(tmp_path / str(index), implicit_vr=implicit, little_endian=True)

    assert_array_equal(scans.volume(scans.read_study(tmp_path)), body.hu)


@pytest.mark.parametrize(
    "other", [{"PatientID": "B"}, {"PatientID": ""}, {"IssuerOfPatientID": "B"}, {"PatientName": "B"}], ids=str
)
def test_two_patients_under_the_same_uids_are_never_merged(tmp_path, images, other):
    ours = scans.save(changed(images[:4], IssuerOfPatientID="A"), tmp_path)
    theirs = scans.save(changed(images[2:], **other), tmp_path)

    studies, _ = read_all(tmp_path)

    assert [[each.image.path for each in study.stacks[0].slices] for study in studies] == [ours, theirs]
    assert [study.reference.path for study in studies] == [ours[0], theirs[0]]


@pytest.mark.parametrize("other", [{"IssuerOfPatientID": "B"}, {"PatientName": ""}], ids=str)
def test_a_value_that_only_some_images_have_splits_no_study(tmp_path, images, other):
    scans.save(images[:4], tmp_path)
    scans.save(changed(images[4:], **other), tmp_path)

    (study,), _ = read_all(tmp_path)

    assert len(study.stacks[0].slices) == len(images)


@pytest.mark.parametrize(("patient_id", "counts"), [("", [4, 2]), ("A", [6])])
@pytest.mark.parametrize("other", [{"PatientBirthDate": "19800101"}, {"PatientSex": "M"}], ids=str)
def test_with_a_blank_id_birth_date_and_sex_tell_patients_apart(tmp_path, images, other, patient_id, counts):
    images = changed(images, PatientID=patient_id, PatientName="", PatientBirthDate="19470203", PatientSex="F")
    scans.save(images[:4] + changed(images[4:], **other), tmp_path)

    assert [len(study.stacks[0].slices) for study in read_all(tmp_path)[0]] == counts


@pytest.mark.parametrize(
    ("character_set", "name", "namesake"),
    [
        ("ISO_IR 100", "Müller^Jörg", "Möller^Jörg"),
        ("ISO_IR 144", "Иванов^Иван", "Иванов^Олег"),
        (["", "ISO 2022 IR 87"], "=山田^太郎", "=山本^太郎"),
        ("GB18030", "王^小东", "李^小东"),
    ],
)
def test_names_are_compared_as_text_in_any_character_set(tmp_path, images, character_set, name, namesake):
    scans.save(changed(images[:2], PatientName=name + "^^"), tmp_path)
    scans.save(changed(images[2:5], SpecificCharacterSet=character_set, PatientName=name), tmp_path)
    scans.save(changed(images[5:], SpecificCharacterSet=character_set, PatientName=namesake), tmp_path)

    assert [len(study.stacks[0].slices) for study in read_all(tmp_path)[0]] == [5, 1]


@pytest.mark.parametrize("recoding", ["implicit", "big-endian", "deflated"])
def test_attributes_are_read_from_a_truncated_file(tmp_path, images, recoding):
    other = Dataset()
    other.PatientID = "山本"
    values = {"PatientName": "Yamada^Tarou=山田^太郎", "OtherPatientIDsSequence": [other]}
    paths = scans.save(changed(images[:1], SpecificCharacterSet=["", "ISO 2022 IR 87"], **values), tmp_path)
    scans.recode(paths, recoding)
    scans.truncate(paths[0])

    found = read_attributes(paths[0], [*values, "PatientAge"])

    assert found.dir() == ["OtherPatientIDsSequence", "PatientName", "SpecificCharacterSet"]
    assert (found.PatientName, found.OtherPatientIDsSequence[0].PatientID) == (values["PatientName"], "山本")


def test_images_without_uids_are_grouped_by_folder_under_repeatable_uids(tmp_path, images):
    for folder in "ab":
        scans.save(changed(images, StudyInstanceUID="", SeriesInstanceUID=None, PatientID=""), tmp_path / folder)

    studies, _ = read_all(tmp_path)

    assert [uids_in(stack) for study in studies for stack in study.stacks] == [uids_of(images)] * 2
    assert len({study.uid for study in studies if uid.UID(study.uid).is_valid}) == 2
    assert studies[0].stacks[0].assumptions == (UIDS_ASSUMED,)
    assert scans.read_study(tmp_path / "b").uid == studies[1].uid


def test_odd_values_reach_no_warning_or_log_and_stay_one_line(tmp_path, images, caplog, capfd):
    (path,) = scans.save(changed(images[:1], PatientName="SECRET^Zoë", SOPInstanceUID="1.2.33333", Rows=0), tmp_path)
    path.write_bytes(path.read_bytes().replace("ë".encode(), b"\xff\xfe").replace(b"1.2.33333", b"1\n../\x1b[0m"))
    caplog.set_level(logging.DEBUG)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        study = scans.read_study(tmp_path)

    assert study.unreadable[0].startswith(r"instance '1\n../\x1b[0m' has 0 x 40 pixels")
    assert (caught, capfd.readouterr().err) == ([], "")
    assert not logging.getLogger("pydicom").propagate


def test_a_read_slice_costs_little_memory(tmp_path):
    paths = scans.save(export_series(scans.block(100)), tmp_path)
    read_studies(paths[:2])
    tracemalloc.start()
    studies, _ = read_studies(find_files([tmp_path]))
    gc.collect()
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

    assert held_bytes / len(studies[0].stacks[0].slices) < 3000


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"Rows": 65535, "Columns": 65535}, "has 65535 x 65535 pixels, and the limits are 1 and 2048 a side"),
        ({"NumberOfFrames": 2**31 - 1}, "has 2147483647 frames, and the limits are 1 and 10000"),
        ({"NumberOfFrames": 7}, "has 7 frames, and describes 6"),
    ],
)
def test_limits_of_an_instance(read, images, values, cause):
    (whole,) = changed(scans.enhanced(images), **values)

    study = read([whole])

    assert (study.stacks, study.unreadable) == ((), (f"instance {whole.SOPInstanceUID} {cause}",))


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("MAX_SERIES_IMAGES", "has 18 images, and the limit is 2"),
        ("MAX_SERIES_STACKS", "has more stacks than the limit of 2"),
    ],
)
def test_a_series_past_a_limit_is_refused_and_the_others_are_kept(read, images, monkeypatch, limit, cause):
    monkeypatch.setattr(stacks, limit, 2)

    study = read([*(scans.renewed([image], SeriesInstanceUID="1.2.3")[0] for image in images * 3), *images[:2]])

    assert study.unreadable == (f"series 1.2.3 {cause}",)
    assert [uids_in(stack) for stack in study.stacks] == [uids_of(images[:2])]


def save_with_8_gib_of_zeros(images, folder):
    (first,) = changed(images[:1])
    first.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    (path,) = scans.save([first], folder)
    content = path.read_bytes()
    start = 144 + int.from_bytes(content[140:144], "little")
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    image = deflater.compress(zlib.decompress(content[start:], -zlib.MAX_WBITS)) + deflater.flush(zlib.Z_FULL_FLUSH)
    zeros = deflater.compress(bytes(MIB)) + deflater.flush(zlib.Z_FULL_FLUSH)
    path.write_bytes(content[:start] + image + zeros * 8192)
    return path


def test_a_small_file_that_inflates_past_the_limit_is_refused_in_bounded_memory(tmp_path, images):
    path = save_with_8_gib_of_zeros(images, tmp_path)

    tracemalloc.start()
    result = read_all(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert result == ([], {path.name: "inflates to more than the limit of 512 MiB"})
    assert peak_bytes < MAX_INFLATED_BYTES / 4


def test_limits_are_refused_under_a_cap_on_memory(tmp_path, images):
    save_with_8_gib_of_zeros(images, tmp_path)
    scans.save(changed(images[:1], Rows=65535, Columns=65535), tmp_path)
    scans.save(changed(scans.enhanced(images), NumberOfFrames=2**31 - 1), tmp_path)
    code = """import pathlib, psutil, resource, sys
from mmga.inference.dicom.reader import find_files, read_studies
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + (256 << 20)] * 2)
for problem in read_studies(find_files([pathlib.Path(sys.argv[1])]))[1]:
    print(problem.reason)"""

    run = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True)

    assert run.stdout.splitlines() == [
        "inflates to more than the limit of 512 MiB",
        "has 65535 x 65535 pixels, and the limits are 1 and 2048 a side",
        "has 2147483647 frames, and the limits are 1 and 10000",
    ]
