import multiprocessing
import os
import signal
import subprocess
import sys

import psutil
import pytest

from mmga.admin.forks import map_in_forks
from mmga.conf.errors import MmgaError

BUSY_FOR_EVER = """
import signal
from mmga.admin.forks import map_in_forks

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with map_in_forks(lambda _: print(".", end="", flush=True) or signal.pause(), range(20), processes=2) as results:
        next(results)
except KeyboardInterrupt:
    pass
"""


def test_items_that_cannot_be_pickled_run_side_by_side_and_come_back_in_order():
    together = multiprocessing.get_context("fork").Barrier(2, timeout=60)

    def work(item):
        together.wait()
        return item(), os.getpid()

    with map_in_forks(work, [lambda number=number: number for number in range(30)], processes=2) as results:
        numbers, processes = zip(*results, strict=True)

    assert list(numbers) == list(range(30))
    assert len(set(processes) - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, processes))


def test_a_crash_gets_one_line():
    with pytest.raises(MmgaError, match="a process crashed"), map_in_forks(os._exit, [1, 1], processes=2) as results:
        next(results)


@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGINT)])
def test_the_forks_end_with_the_command(send, number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", BUSY_FOR_EVER], start_new_session=True, **pipes) as command:
        assert command.stdout.read(2) == b".."
        send(command.pid, number)

        assert command.communicate(timeout=60) == (b"", b"")  # The pipes close only once no fork holds them.
