"""A node on PostgreSQL and Redis, and real ``mmga worker`` processes that see its folder at other paths."""

import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress

from mmga.conf.settings import Settings
from support.node import warm_processes
from support.node_toy import ToyAnalyser
from support.peers import wait_until


def _work(settings, log, clock_error_s, analyser):
    from mmga.scp.cluster.worker_service import serve

    os.setsid()
    sys.stderr = log.open("a")
    true_time = time.time
    time.time = lambda: true_time() + clock_error_s
    serve(settings, analyser=analyser, processes=multiprocessing.get_context("fork"))


class Machine:
    """Its own ``gate`` holds the analysis of a scan with ``Trick.PAUSE``, if it is ``gated``."""

    def __init__(self, folder, rig, *, gated=False, clock_error_s=0, analyser=ToyAnalyser, slots=1, **tables):
        folder.mkdir()
        self.mount = folder / "mount"
        self.gate = folder / "gate"
        self.log = folder / "worker.log"
        self.mount.symlink_to(rig.data_dir)
        self.log.touch()
        if gated:
            os.mkfifo(self.gate)
        cluster = {key: value for key, value in rig.cluster.items() if key != "database_url"}
        node = {"data_dir": self.mount, "workers": slots}
        self.settings = Settings.model_validate({"node": node, "cluster": cluster, **tables})
        self.process = warm_processes().Process(target=_work, args=(self.settings, self.log, clock_error_s, analyser))
        self.process.start()
        wait_until(lambda: self.events("ready") or not self.process.is_alive(), what="a worker")
        assert self.process.is_alive(), self.log.read_text()

    def events(self, name):
        lines = self.log.read_text().rpartition("\n")[0].splitlines()
        return [line for line in map(json.loads, lines) if line["event"] == name]

    def hold(self, rig):
        """Step the node until an analysis waits at the gate. Closing the file that this returns lets it go on."""
        opened = []

        def is_waiting():
            with suppress(OSError):
                opened.append(os.fdopen(os.open(self.gate, os.O_WRONLY | os.O_NONBLOCK), "w"))
            return opened

        rig.step_until(is_waiting)
        self.gate.unlink()
        return opened[0]

    def signal(self, number):
        """To all of its processes, as when the machine dies or freezes."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.join()
