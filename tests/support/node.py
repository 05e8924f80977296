"""A real node, with real workers and sockets, whose steps and clock are the test's."""

import multiprocessing
import multiprocessing.forkserver
import os
from functools import cache
from unittest import mock

from mmga.conf.settings import Settings
from mmga.scp.node import Node
from mmga.scp.operations.status import read_status
from support.node_peers import association, store
from support.node_toy import ToyAnalyser
from support.peers import wait_until
from support.shared import CHECKOUT, IMPORT_PATH

TESTS = CHECKOUT / "tests"


@cache
def warm_processes():
    """Workers that are forked from one that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["mmga.scp.workers.run_job", "support.node", "alembic.command"])
    with mock.patch.dict(os.environ, PYTHONPATH=IMPORT_PATH):
        multiprocessing.forkserver.ensure_running()
    return context


class Rig:
    def __init__(self, folder, destinations):
        self.data_dir = folder / "data"
        self.destinations = destinations
        self.now = 1.8e9
        self.node = self.settings = None
        self.cluster = {}

    def clock(self):
        return self.now

    def configure(self, node=None, limits=None, **tables):
        node = {"port": 0, "data_dir": self.data_dir, **(node or {})}
        limits = {"min_free_mb": 1, **(limits or {})}
        tables = {"node": node, "limits": limits, "destinations": self.destinations, "cluster": self.cluster, **tables}
        self.settings = Settings.model_validate(tables)
        return self.settings

    def start(self, analyser=ToyAnalyser, **tables):
        """Start, or start again with no chance for the node to finish anything."""
        self.close()
        self.node = Node(self.configure(**tables), analyser=analyser, clock=self.clock, processes=warm_processes())
        return self

    def close(self):
        if self.node:
            self.node.close()
            self.node = None

    def store(self, images, **options):
        with association(self.node.port, **options) as assoc:
            return store(assoc, images)

    def send(self, images, *, then_s=0):
        assert self.store(images) == [0] * len(images)
        self.advance(0)
        self.advance(then_s)

    def advance(self, seconds):
        """Move the clock, and return when the node has nothing more to do at that time."""
        self.now += seconds
        self.step_until(lambda: self.node.step() > 0 and not self.node.is_busy)

    def step_until(self, condition):
        wait_until(lambda: self.node.step() is not None and condition())

    def status(self):
        return read_status(self.settings, clock=self.clock)

    def images(self):
        return [*self.data_dir.glob("studies/*/*.dcm"), *self.data_dir.glob("incoming/*")]
