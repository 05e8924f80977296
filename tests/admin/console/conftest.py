from types import SimpleNamespace

import pytest
from argon2 import PasswordHasher

from mmga.admin.console.access import accounts
from mmga.conf.settings import Settings
from support.console import open_console
from support.node import Rig
from support.node_measurer import MeasuringAnalyser
from support.node_peers import Pacs


@pytest.fixture(autouse=True)
def quick_hashes(monkeypatch):
    """The browser's test has them at full cost."""
    monkeypatch.setattr(accounts, "_HASHER", PasswordHasher(time_cost=1, memory_cost=8, parallelism=1))


@pytest.fixture
def time():
    return SimpleNamespace(now=1.8e9)


@pytest.fixture
def console(tmp_path, time):
    """With no node."""
    with open_console(Settings(node={"data_dir": tmp_path / "data"}), clock=lambda: time.now) as console:
        yield console


@pytest.fixture
def live(tmp_path):
    """A console, its node with a toy analyser, and a PACS."""
    pacs = Pacs()
    rig = Rig(tmp_path, [pacs.destination]).start(MeasuringAnalyser)
    with open_console(rig.settings, clock=rig.clock) as console:
        yield console, rig, pacs
    rig.close()
    pacs.stop()
