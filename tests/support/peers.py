"""Real DICOM peers on loopback: Orthanc, DCMTK and dciodvfy. A test that needs an absent one skips and says so."""

import http.client
import io
import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pydicom
import pytest

LOOPBACK = "127.0.0.1"
# DCMTK, which Orthanc uses too, otherwise waits about 40 ms on each instance for a delayed acknowledgement.
NO_DELAY = {"TCP_NODELAY": "1"}


def program(name, *, package):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not found:
        pytest.skip(f"needs {name}: apt-get install {package}")
    return Path(found)


def dcmtk(name):
    """A DCMTK tool. It is found beside dcmdump, because pynetdicom installs its own storescu and echoscu."""
    return program("dcmdump", package="dcmtk").with_name(name)


def free_port():
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def wait_until(condition, *, timeout_s=120, every_s=0.02, what="the condition"):
    """Return the first true value of ``condition()``. The limit is long, so that a loaded machine passes too."""
    deadline = time.monotonic() + timeout_s
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}"
        threading.Event().wait(every_s)


def storescu(*paths, port, called="MMGA", options=(), check=True):
    """Send files and folders with DCMTK, in one association. ``options=["-xv"]`` proposes JPEG 2000, for example."""
    command = [dcmtk("storescu"), "+sd", "+r", "-R", "-aec", called, *options, LOOPBACK, str(port), *paths]
    sent = subprocess.run(command, env=os.environ | NO_DELAY, capture_output=True, text=True, timeout=300)
    assert not (check and sent.returncode), sent.stderr
    return sent


def dciodvfy(dataset):
    """The errors that dciodvfy finds in a data set with file meta, one line each."""
    with tempfile.NamedTemporaryFile(suffix=".dcm") as file:
        dataset.save_as(file.name, enforce_file_format=True)
        checked = subprocess.run([program("dciodvfy", package="dicom3tools"), file.name], capture_output=True)
    lines = checked.stderr.decode("latin-1").splitlines()
    errors = [line for line in lines if line.startswith(("Error", "Abort")) or " - Error" in line]
    assert errors or not checked.returncode, lines
    return errors


@contextmanager
def serving(command, *, folder, ports):
    """Run a server that would listen on every interface, held to loopback, until the block ends."""
    library = folder / "loopback.so"
    log = folder / "server.log"
    source = Path(__file__).with_name("loopback.c")
    subprocess.run([program("cc", package="gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
    environment = os.environ | NO_DELAY | {"LD_PRELOAD": str(library), "TMPDIR": str(folder)}
    with log.open("w") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process:
        try:
            wait_until(lambda: process.poll() is not None or all(map(is_listening, ports)), what=command[0])
            assert process.poll() is None, log.read_text()
            yield process
        finally:
            process.kill()


@dataclass(frozen=True)
class Orthanc:
    """A running Orthanc. ``port`` takes DICOM."""

    port: int
    http_port: int
    pid: int
    ae_title: str = "PACS"

    def fetch(self, path, body=None):
        connection = http.client.HTTPConnection(LOOPBACK, self.http_port, timeout=60)
        try:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            assert response.status == 200, f"{path}: {response.status}"
            return response.read()
        finally:
            connection.close()

    def get(self, path):
        """The JSON at a path of the REST API, such as ``/patients?expand``."""
        return json.loads(self.fetch(path))

    def store(self, images):
        """In one upload, which is far quicker than C-STORE."""
        body = io.BytesIO()
        with zipfile.ZipFile(body, "w") as archive:
            for number, image in enumerate(images):
                file = io.BytesIO()
                image.save_as(file, enforce_file_format=True)
                archive.writestr(f"{number}.dcm", file.getvalue())
        self.fetch("/instances", body.getvalue())

    def count(self):
        return self.get("/statistics")["CountInstances"]

    def datasets(self):
        """Every stored instance."""
        return [pydicom.dcmread(io.BytesIO(self.fetch(f"/instances/{key}/file"))) for key in self.get("/instances")]


@contextmanager
def run_orthanc(folder, *, port=None, **settings):
    """An Orthanc that keeps everything in ``folder``. ``settings`` are keys of its configuration file."""
    executable = program("Orthanc", package="orthanc")
    port = port or free_port()
    http_port = free_port()
    folder.mkdir(parents=True, exist_ok=True)
    config = folder / "orthanc.json"
    ours = {"DicomAet": Orthanc.ae_title, "DicomPort": port, "HttpPort": http_port, "DicomCheckCalledAet": True}
    config.write_text(json.dumps(ours | {"StorageDirectory": str(folder), "IndexDirectory": str(folder)} | settings))
    with serving([executable, config], folder=folder, ports=[port, http_port]) as process:
        yield Orthanc(port, http_port, process.pid)


def dicomweb_plugin():
    """The settings with which Orthanc serves DICOMweb at ``/dicom-web``."""
    plugin = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
    if not plugin.exists():
        pytest.skip("needs Orthanc's DICOMweb plugin: apt-get install orthanc-dicomweb")
    return {"Plugins": [str(plugin)]}
