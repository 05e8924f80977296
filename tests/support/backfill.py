"""A site with an archive: a node that runs by itself, and the config file that the command reads."""

import csv
import json
from contextlib import contextmanager
from unittest import mock

from mmga.conf.settings import load_settings
from mmga.scp import node
from support.node import warm_processes
from support.node_toy import ToyAnalyser, scan
from support.peers import LOOPBACK, dicomweb_plugin, run_orthanc

OLD = {"StudyDate": "20190304", "StudyTime": "101500", "StudyDescription": "CT Lumbar Spine"}
RANGE = ("--from", "2019-01-01", "--to", "2019-12-31")


def old_scan(study, series=1, **attributes):
    return scan(study, series, **OLD | {"AccessionNumber": f"A{study}"} | attributes)


def run_archive(folder, *, node_port, **settings):
    known = {"DicomModalities": {"mmga": ["MMGA", LOOPBACK, node_port]}, "SyncStorageArea": False}
    return run_orthanc(folder, **known, **dicomweb_plugin(), **settings)


def dimse(orthanc):
    return {"name": "archive", "ae_title": orthanc.ae_title, "host": LOOPBACK, "port": orthanc.port}


def dicomweb(orthanc):
    return {"name": "archive", "kind": "dicomweb", "url": f"http://{LOOPBACK}:{orthanc.http_port}/dicom-web"}


def write_config(folder, destinations, *, port=0, **tables):
    """As ``mmga.toml`` in ``folder``. Only the room on disk differs from the defaults, for small machines."""
    ours = {"node": {"port": port, "data_dir": "data"}, "limits": {"min_free_mb": 1}, "backfill": {"reserve_mb": 1}}
    lists = {name: tables.pop(name, []) for name in ("senders", "rules")} | {"destinations": destinations}
    sections = [(f"[{name}]", ours.get(name, {}) | tables.get(name, {})) for name in ours | tables]
    sections += [(f"[[{name}]]", entry) for name, entries in lists.items() for entry in entries]
    lines = [line for head, keys in sections for line in (head, *(f"{key} = {json.dumps(keys[key])}" for key in keys))]
    (folder / "mmga.toml").write_text("\n".join(lines))
    return load_settings(folder / "mmga.toml")


@contextmanager
def running_node(settings, *, rest_s=0.25):
    """It looks at the ledger more often than a real one, which only shortens the test."""
    with mock.patch.object(node, "_LONGEST_IDLE_S", rest_s):  # noqa: SIM117
        with node.running(settings, analyser=ToyAnalyser, processes=warm_processes()) as running:
            yield running


def read_rows(path):
    """By the number of the study. Each must stand once."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    by_number = {int(row["study_uid"].rpartition(".")[2]): row for row in rows}
    assert len(by_number) == len(rows)
    return by_number
