"""The plain demo runs in tests/end_to_end/test_installed.py."""

import signal
import subprocess
from urllib.request import ProxyHandler, build_opener

import pydicom

from support.commands import MMGA
from support.shared import dicom_archive


def test_own_scan_with_blank_uids_then_more_while_it_is_kept(tmp_path, phantom_folder):
    command = [MMGA, "demo", dicom_archive("adrenal-slab-j2k"), "--keep"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:

        def lines_until(start):
            lines = []
            for line in demo.stdout:
                lines.append(line.strip())
                if line.startswith(start):
                    return lines
            raise AssertionError(lines)

        try:
            first = lines_until("Send more")
            link = first[-2].split()[-1]
            with build_opener(ProxyHandler({})).open(link) as page:
                assert b"Choose a password" in page.read()
            sender, *words, _ = first[-1].partition("Ctrl-C: ")[2].split()
            subprocess.run([MMGA.with_name(sender), *words, *phantom_folder.iterdir()], check=True)
            second = lines_until("Key image")
            demo.send_signal(signal.SIGTERM)
            assert demo.wait(timeout=120) == 0
        finally:
            demo.kill()

    assert first[0].startswith("Sent 20 images of ")
    assert "not assessed" in first[1]
    assert second[0].startswith("The PACS got: Possible left adrenal lesion")
    assert sorted(path.name for path in (tmp_path / "mmga-demo").iterdir()) == ["study-1", "study-2"]
    assert pydicom.dcmread(tmp_path / "mmga-demo/study-2/report.dcm").PatientID == "MMGA-PHANTOM"


def test_a_folder_with_no_stack_gets_one_line(tmp_path):
    folder = dicom_archive("single-files") / "not-axial-ct"

    run = subprocess.run([MMGA, "demo", folder], cwd=tmp_path, capture_output=True, text=True)

    assert (run.returncode, run.stdout, len(run.stderr.splitlines())) == (1, "", 1)
    assert run.stderr.startswith(f"mmga: no axial CT stack in {folder}: ")
    assert "localizers" in run.stderr
    assert list(tmp_path.iterdir()) == []
