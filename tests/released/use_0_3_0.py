"""A site's first day with release 0.3.0. This program runs on that release's code, so its imports never change.

It takes the path of a config file, fills that data folder, calibrates a bundle beside it, and writes ``made.json``.
Small studies and the release's toy analyser give the 70 scores that a calibration needs.
"""

import json
import multiprocessing
import sys
from contextlib import closing
from pathlib import Path

import mmga
from mmga.admin import accounts
from mmga.admin.calibration import calibrate
from mmga.conf.settings import load_settings
from mmga.inference.findings import Algorithm, Side
from mmga.scp.node import Node, running
from mmga.scp.status import read_audit, read_status
from mmga.training.dicom_export import export_series
from mmga.training.phantom import make_phantom
from mmga.weights.manifest import Bundle
from support.console import PASSWORD, open_console
from support.node_peers import association, store
from support.node_toy import ROOT, ToyAnalyser, scan
from support.peers import wait_until

ABNORMAL = range(1, 21)
NORMAL = range(21, 71)
PENDING = 71


class Analyser(ToyAnalyser):
    algorithm = Algorithm.of(Bundle.open(), "A")


PARTS = {"analyser": Analyser, "processes": multiprocessing.get_context("fork")}


def send(node, images):
    with association(node.port) as assoc:
        assert store(assoc, images) == [0] * len(images)


def report_studies(settings):
    """The PACS takes every report but the last."""

    def has_deliveries(**counts):
        return read_status(settings).deliveries == {"pacs": counts}

    with running(settings, **PARTS) as node:
        for number in (*ABNORMAL, *NORMAL):
            send(node, scan(number, left=20 if number in ABNORMAL else 0))
        wait_until(lambda: has_deliveries(delivered=70))
        send(node, scan(PENDING, right=30, PatientID="PENDING"))
        wait_until(lambda: has_deliveries(delivered=70, pending=1))


def leave_unfiled(settings):
    """The node acknowledges the images, and ends before its next step."""
    images = export_series(make_phantom(nodules={Side.LEFT: 25}))
    with closing(Node(settings, **PARTS)) as node:
        send(node, images)
    assert len(list(settings.node.data_dir.glob("incoming/*.dcm"))) == len(images)
    return images[0].StudyInstanceUID


def use_console(settings):
    """A user with a password gives a read, and a program gets a token."""
    with open_console(settings) as console:
        reader = console.person("jane", "reader")
        study = reader.get("/api/studies/1").json()
        read = {"analysis_id": study["analysis"]["id"], "agrees": True}
        reader.put("/api/studies/1/sides/left/read", json=read).raise_for_status()
        with console.site.writing.begin() as tx:
            accounts.set_password(tx, accounts.find_user(tx, "jane"), accounts.hash_password(PASSWORD))
        program = console.program("reader", "RIS")
        return {
            "login": {"name": "jane", "password": PASSWORD},
            "authorization": program.headers["authorization"],
            "study": program.get("/api/studies/1").json(),
            "labels": program.get("/api/labels.csv").text,
        }


def calibrate_bundle(settings, folder):
    rows = [f"{ROOT}.{number},{int(number in ABNORMAL)}\n" for number in (*ABNORMAL, *NORMAL)]
    truth = folder / "truth.csv"
    truth.write_text("study_uid,truth\n" + "".join(rows))
    calibrate(truth, settings, out=folder / "calibrated", with_reads=False)
    thresholds = Bundle.open(folder / "calibrated").manifest.thresholds
    assert thresholds != Bundle.open().manifest.thresholds
    return thresholds.model_dump()


def main(config):
    assert Path(mmga.__file__).is_relative_to(config.parent), "this is not the release's code"
    settings = load_settings(config)
    report_studies(settings)
    made = use_console(settings)
    made["thresholds"] = calibrate_bundle(settings, config.parent)
    made["unfiled_uid"] = leave_unfiled(settings)
    made["audit"] = list(read_audit(settings))
    (config.parent / "made.json").write_text(json.dumps(made))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
