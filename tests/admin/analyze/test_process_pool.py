import multiprocessing
import os
import signal
import subprocess
import sys

import psutil
import pytest

from mmga.admin.analyze.process_pool import map_in_processes

BUSY_FOR_EVER = """
import signal
from mmga.admin.analyze.process_pool import map_in_processes

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    work = lambda _: print(".", end="", flush=True) or signal.pause()
    with map_in_processes(work, range(20), processes=2, on_crash=print) as results:
        next(results)
except KeyboardInterrupt:
    pass
"""


def test_items_that_cannot_be_pickled_run_side_by_side_and_come_back_in_order():
    together = multiprocessing.get_context("fork").Barrier(2, timeout=60)

    def work(item):
        together.wait()
        return item(), os.getpid()

    items = [lambda number=number: number for number in range(30)]
    with map_in_processes(work, items, processes=2, on_crash=pytest.fail) as results:
        numbers, processes = zip(*results, strict=True)

    assert list(numbers) == list(range(30))
    assert len(set(processes) - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, processes))


@pytest.mark.parametrize("fatal", [{0}, {3, 4, 11}, {19}, set(range(20))])
def test_a_crash_costs_only_its_own_result(fatal):
    def work(number):
        return os._exit(1) if number in fatal else number

    with map_in_processes(work, range(20), processes=2, on_crash=str) as results:
        assert list(results) == [str(number) if number in fatal else number for number in range(20)]


def test_an_item_whose_fork_is_killed_beside_others_gets_another_try():
    calls = multiprocessing.get_context("fork").Value("i", 0, lock=False)

    def work(number):
        if number == 0 and not calls.value:
            calls.value = 1
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    with map_in_processes(work, range(12), processes=2, on_crash=str) as results:
        assert list(results) == list(range(12))


@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGINT)])
def test_the_forks_end_with_the_command(send, number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", BUSY_FOR_EVER], start_new_session=True, **pipes) as command:
        assert command.stdout.read(2) == b".."
        send(command.pid, number)

        assert command.communicate(timeout=60) == (b"", b"")  # The pipes close only once no fork holds them.
