import subprocess
import sys

import psutil
import pytest
from pydicom import examples

from support.peers import LOOPBACK, dciodvfy, storescu
from support.shared import CHECKOUT


def test_orthanc_stores_what_storescu_sends_and_listens_on_loopback_only(orthanc):
    storescu(examples.get_path("ct"), port=orthanc.port, called=orthanc.ae_title)

    assert [stored.SOPInstanceUID for stored in orthanc.datasets()] == [examples.ct.SOPInstanceUID]
    listening = {tuple(end.laddr) for end in psutil.Process(orthanc.pid).net_connections() if end.status == "LISTEN"}
    assert listening == {(LOOPBACK, orthanc.port), (LOOPBACK, orthanc.http_port)}


def test_dciodvfy_reports_a_missing_attribute():
    image = examples.ct
    del image.PatientSex

    assert any("PatientSex" in error for error in dciodvfy(image))


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--no-skips"], 1)])
def test_a_skip_says_why_and_fails_on_request(tmp_path, options, status):
    test = tmp_path / "test_absent.py"
    test.write_text("from support.shared import shared_path\ndef test(): shared_path('absent')")
    command = [sys.executable, "-m", "pytest", "-rs", "-p", "conftest", "-p", "no:cacheprovider", test, *options]

    run = subprocess.run(command, cwd=CHECKOUT / "tests", capture_output=True, text=True)

    assert run.returncode == status
    assert "needs the CT data in ../shared/absent" in run.stdout
