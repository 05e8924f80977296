"""What a site stored with release 0.3.0 opens whole with today's code.

The release comes from git, and makes the data with its own code and weights. Today's code is reached only as a user
reaches it: by the command, by DICOM and by HTTP.
"""

import csv
import io
import json
import os
import subprocess
import sys
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from pydicom import dcmread

from support.commands import MMGA
from support.node_peers import Pacs, text_of
from support.peers import LOOPBACK, free_port, wait_until
from support.shared import CHECKOUT

RELEASE = "56c8d33"
STUDIES = 72
OUT_OF_RESOURCES = 0xA700
CONFIG = """
[node]
port = 0
data_dir = "data"

[console]
port = {console_port}

[[destinations]]
name = "pacs"
ae_title = "PACS"
host = "127.0.0.1"
port = {pacs_port}

[timing]
quiet_s = 0
"""
ADDED_TODAY = """wait_s = 1

[inference]
bundle = "calibrated"
"""


def unpack_release(folder):
    """That release installs the top of its checkout as the package."""
    try:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, capture_output=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a checkout whose history holds commit {RELEASE}")
    package = folder / "mmga"
    package.mkdir(parents=True)
    subprocess.run(["tar", "-x", "-C", package], input=archive.stdout, check=True)
    (package / "__init__.py").touch()


def use_release(config):
    """Give what the release says that it made."""
    folder = config.parent
    release = folder / "release"
    unpack_release(release)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(release), str(release / "mmga/tests")])}
    command = [sys.executable, Path(__file__).with_name("use_0_3_0.py"), config]
    ended = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stderr
    return json.loads((folder / "made.json").read_text())


@contextmanager
def serving(config, url):
    log = config.with_name("node.log")

    def is_up():
        assert node.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/healthz", trust_env=False).is_success

    with log.open("w") as out, subprocess.Popen([MMGA, "serve", "--config", config], stdout=out, stderr=out) as node:
        try:
            wait_until(is_up, what="the console")
            yield
        finally:
            node.terminate()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Today's node on the release's folder and calibrated bundle, once it has done all that was owed."""
    config = tmp_path_factory.mktemp("site") / "mmga.toml"
    console_port = free_port()
    url = f"http://{LOOPBACK}:{console_port}"
    pacs = Pacs()
    try:
        config.write_text(CONFIG.format(console_port=console_port, pacs_port=pacs.port))
        pacs.answer = lambda event: OUT_OF_RESOURCES if event.dataset.PatientID == "PENDING" else 0
        made = use_release(config)
        earlier_reports = pacs.reports
        pacs.stored.clear()
        pacs.answer = lambda event: 0
        config.write_text(config.read_text() + ADDED_TODAY)
        headers = {"authorization": made["authorization"]}
        with serving(config, url), httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as api:
            delivered = f'mmga_deliveries{{destination="pacs",state="delivered"}} {STUDIES}'
            wait_until(lambda: delivered in api.get("/metrics").text, what="the reports that were owed")
            yield SimpleNamespace(config=config, url=url, api=api, made=made, pacs=pacs, earlier=earlier_reports)
    finally:
        pacs.stop()


def run(site, *arguments):
    return subprocess.check_output([MMGA, *arguments, "--config", site.config], text=True)


def leaves(value, path=()):
    """Each plain value in some JSON, with its path. Later releases may add others."""
    if not isinstance(value, dict | list):
        return {(path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, item in items for leaf in leaves(item, (*path, key))}


def test_the_pending_delivery_leaves_and_nothing_is_sent_twice(site):
    (report,) = [report for report in site.pacs.reports if report.PatientID == "PENDING"]
    assert "Possible right" in text_of(report)
    assert len(site.pacs.reports) == 2


def test_the_unfiled_study_is_reported_with_the_calibrated_bundle(site):
    uid = site.made["unfiled_uid"]
    (report,) = [report for report in site.pacs.reports if report.StudyInstanceUID == uid]
    assert "Possible left" in text_of(report)
    study = site.api.get(f"/api/studies/{STUDIES}").json()
    assert study["analysis"]["threshold"] == site.made["thresholds"]["A"]
    assert study["analysis"]["bundle_hash"] == site.made["study"]["analysis"]["bundle_hash"]


def test_the_bundle_keeps_its_thresholds(site):
    assert site.api.get("/api/operating-point").json()["thresholds"] == site.made["thresholds"]


def test_status_counts_every_study_and_the_audit_trail_is_whole(site):
    status = json.loads(run(site, "status", "--json"))
    assert status["studies"] == {"reported": STUDIES}
    assert status["problems"] == []
    audit = [json.loads(line) for line in run(site, "audit").splitlines()]
    assert leaves(site.made["audit"]) - leaves(audit) == set()


def test_a_reported_study_shows_as_it_did_and_keeps_its_files(site):
    before = site.made["study"] | {"events": []}  # Each look at the study adds one.
    assert leaves(before) - leaves(site.api.get("/api/studies/1").json()) == set()
    assert site.api.get("/api/studies/1/sides/left/images/0").content.startswith(b"\x89PNG")
    report_id = site.made["study"]["reports"][0]["id"]
    download = site.api.get(f"/api/studies/1/reports/{report_id}/objects.zip")
    with zipfile.ZipFile(io.BytesIO(download.content)) as archive:
        uids = {dcmread(archive.open(name)).SOPInstanceUID for name in archive.namelist()}
    assert uids & {report.SOPInstanceUID for report in site.earlier}


def test_the_read_is_exported_as_it_was(site):
    (before,) = csv.DictReader(io.StringIO(site.made["labels"]))
    (now,) = csv.DictReader(io.StringIO(site.api.get("/api/labels.csv").text))
    assert before.items() <= now.items()


def test_the_password_logs_in_and_the_token_keeps_its_role(site):
    with httpx.Client(base_url=site.url, headers={"origin": site.url}, trust_env=False, timeout=60) as browser:
        assert browser.get("/api/studies").status_code == 401
        browser.post("/login", data=site.made["login"])
        assert browser.get("/api/studies").status_code == 200
    assert site.api.put("/api/operating-point", json={"point": "C"}).status_code == 403
