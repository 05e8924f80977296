"""The node as a process of its own: signals, logs, and what it leaves behind."""

import json
import subprocess
import sys
from contextlib import contextmanager
from subprocess import PIPE

import psutil
import pytest

from support.node import TESTS
from support.node_peers import association, store, text_of
from support.node_program import start_node
from support.node_toy import Trick, scan
from support.peers import is_listening, wait_until


@contextmanager
def node_process(rig, temp):
    settings = rig.configure(timing={"quiet_s": 0})
    temp.mkdir()
    with start_node(settings, env={"TMPDIR": str(temp)}, stdout=PIPE, stderr=PIPE, cwd=temp) as process:
        try:
            port = next(line["port"] for line in map(json.loads, process.stderr) if line["event"] == "listening")
            yield process, port
        finally:
            process.kill()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_sigterm_lets_a_sender_finish_and_leaves_nothing_behind(idle_rig, pacs, tmp_path):
    with node_process(idle_rig, tmp_path / "temp") as (process, port):
        with association(port) as assoc:
            store(assoc, scan(1, left=20, PatientSex="Secret", PatientName="Secret^" * 6 + "x"))
        wait_until(lambda: len(pacs.stored) == 2)
        assert psutil.Process(process.pid).memory_info().rss < 170e6  # Which leaves room within 200 MB for senders.
        children, images = psutil.Process(process.pid).children(), scan(2)
        with association(port) as assoc:
            store(assoc, images[:4])
            process.terminate()
            wait_until(lambda: not is_listening(port))
            assert store(assoc, images[4:]) == [0] * 4
        log, facts = process.stderr.read(), json.loads(process.stdout.read())
        assert process.wait() == 0
    assert facts == {"peers": [["127.0.0.1", pacs.port]], "heavy": []}
    assert [json.loads(line)["event"] for line in log.splitlines()][-1] == "stopped"
    assert "secret" not in log.lower()
    assert list((tmp_path / "temp").iterdir()) == []
    assert wait_until(lambda: all(map(has_ended, children)))
    idle_rig.now = 4e9
    idle_rig.start().advance(1)
    assert "Neither adrenal gland is flagged" in text_of(pacs.reports[1])


def test_a_busy_worker_ends_when_its_node_is_killed(idle_rig, tmp_path, gate):
    with node_process(idle_rig, tmp_path / "temp") as (process, port):
        children = psutil.Process(process.pid).children()
        with association(port) as assoc:
            store(assoc, scan(trick=Trick.PAUSE))
        with gate.open("w"):
            process.kill()
            assert children and wait_until(lambda: all(map(has_ended, children)), timeout_s=30)


def test_kills_while_receiving_analysing_and_delivering_lose_nothing():
    command = [sys.executable, TESTS.parent / "benchmarks/soak.py", "--kills", "9", "--studies", "0"]
    soak = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert soak.returncode == 0, soak.stdout + soak.stderr
    assert "9 kills" in soak.stdout
