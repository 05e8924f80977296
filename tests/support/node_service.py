"""A node in a process of its own, which reads a config file and takes signals as ``mmga serve`` does."""

import multiprocessing
import os
import signal

from mmga.conf.settings import load_settings
from mmga.scp.node import serve
from mmga.scp.storage.data_dir import DataFolder
from support.node import warm_processes
from support.node_toy import ToyAnalyser
from support.peers import is_listening, wait_until


def _serve(config, listening):
    with config.with_name("node.log").open("a") as log:
        os.dup2(log.fileno(), 2)
    workers = multiprocessing.get_context("fork")
    serve(
        load_settings(config), on_listening=listening.set, config_path=config, analyser=ToyAnalyser, processes=workers
    )


class NodeService:
    """It is forked from a process that has done the imports, so that a start is cheap."""

    def __init__(self, config):
        self._config = config
        self._process = None

    @property
    def is_running(self):
        return self._process is not None

    def start(self):
        listening = warm_processes().Event()
        self._process = warm_processes().Process(target=_serve, args=(self._config, listening))
        self._process.start()
        wait_until(lambda: listening.is_set() or not self._process.is_alive())
        assert listening.is_set(), self._config.with_name("node.log").read_text()[-2000:]

    def hang_up(self):
        os.kill(self._process.pid, signal.SIGHUP)

    def end(self, number=signal.SIGKILL):
        if not self._process:
            return
        os.kill(self._process.pid, number)
        self._process.join()
        assert self._process.exitcode == (-number if number == signal.SIGKILL else 0)
        self._process = None
        node = load_settings(self._config).node
        wait_until(lambda: not (DataFolder(node.data_dir).is_locked() or is_listening(node.port)))  # Its worker's.
