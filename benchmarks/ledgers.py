"""The data folder of a stopped node, with many made-up studies."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from bench import Bench

from mmga.conf.settings import Settings, load_settings
from mmga.scp.storage.data_dir import is_held
from support.commands import MMGA, write_config
from support.console import Console, add_worklists, fill, open_console
from support.node_toy import scan
from support.peers import free_port

FILES_A_REPORT = 2


class Timings(NamedTuple):
    whole_s: float
    paused_s: float
    """For how long a running node would have started no work."""


@contextmanager
def long_ledger(bench: Bench, count: int) -> Iterator[Console]:
    """With a queue and follow-ups. Study 42 has the UID 2.25.42, and its patient the ID P42."""
    with open_console(load_settings(write_config(bench.new_folder(), port=free_port()))) as console:
        fill(console.site, count)
        add_worklists(console.site)
        yield console


def with_reports(bench: Bench, count: int) -> Settings:
    """A ledger, and a report for each study in the default results folder. Tiny images stand in for its files."""
    with long_ledger(bench, count) as console:
        settings = console.site.settings
    file = BytesIO()
    scan(PatientID="?" * 8, StudyInstanceUID="2.25.9999999")[0].save_as(file, enforce_file_format=True)
    for number in range(1, count + 1):
        content = file.getvalue().replace(b"?" * 8, f"P{number}".encode().ljust(8))
        content = content.replace(b"2.25.9999999", f"2.25.{number}".encode().ljust(12, b"\0"))
        folder = settings.node.data_dir / f"results/study-{number}/report-{number}"
        folder.mkdir(parents=True)
        for index in range(FILES_A_REPORT):
            (folder / f"{index}.dcm").write_bytes(content)
    bench.sync()
    return settings


def delete_reports(root: Path) -> None:
    """Many at once: a disk that trims takes minutes to delete thousands of folders one by one."""
    with ThreadPoolExecutor(48) as threads:
        list(threads.map(shutil.rmtree, root.glob("results/*")))


def run_command(settings: Settings, *arguments: object) -> Timings:
    """Run ``mmga`` on that data folder, and watch for its pause as a node does."""
    root = settings.node.data_dir
    paused_s = 0.0
    started = last = time.perf_counter()
    words = [MMGA, *map(str, arguments), "--config", root.parent / "mmga.toml"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as command:
        while command.poll() is None:
            time.sleep(0.005)
            now = time.perf_counter()
            paused_s += (now - last) * is_held(root / "lock.pause")
            last = now
    assert command.returncode == 0, words
    return Timings(last - started, max(paused_s, 0.005))
