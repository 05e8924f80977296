import json
import logging
import os

import pytest

from support.node import Rig
from support.node_hl7 import Ris
from support.node_peers import Pacs
from support.node_with_file import FiledRig


@pytest.fixture
def pacs():
    pacs = Pacs()
    yield pacs
    pacs.stop()


@pytest.fixture
def ris():
    ris = Ris()
    yield ris
    ris.stop()


@pytest.fixture
def idle_rig(tmp_path, pacs, caplog):
    """Not yet started. No step or analysis may fail unasked, and no log line may name the patient."""
    caplog.set_level(logging.INFO, logger="mmga")
    rig = Rig(tmp_path, [pacs.destination])
    rig.may_fail = False
    yield rig
    rig.close()
    records = [record for record in caplog.get_records("call") if record.name == "mmga"]
    lines = [json.dumps([record.msg, record.fields]) for record in records]
    assert rig.may_fail or not [line for line in lines if "step failed" in line or "analysis failed" in line]
    assert not [line for line in lines if "secret" in line.lower() or "19470203" in line]


@pytest.fixture
def rig(idle_rig):
    return idle_rig.start()


@pytest.fixture
def filed_rig(tmp_path, pacs, idle_rig):
    """Not yet started. Its log is checked as that of ``idle_rig``."""
    rig = FiledRig(tmp_path, [pacs.destination])
    yield rig
    rig.close()


@pytest.fixture
def gate(tmp_path):
    """Holds the analysis of a scan with ``Trick.PAUSE``. Opening it for writing waits until one is under way."""
    os.mkfifo(tmp_path / "gate")
    return tmp_path / "gate"
