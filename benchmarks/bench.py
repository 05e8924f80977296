"""What the rows share: a scan, a node, scratch space, and the ways of running and timing a command."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from live_node import LiveNode, live_node
from pydicom import Dataset
from studies import LENGTH_MM, Study, copy_study, real_anatomy, save_study

import mmga
from mmga.training.data.body import Body
from mmga.training.data.dicom_export import export_series
from support.commands import MMGA, records

Record = dict[str, Any]
"""A line of ``mmga analyze --json``."""


@dataclass(frozen=True)
class Sizes:
    slices: int
    size_px: int
    smoke: bool = False
    whole_paper: bool = False


FULL = Sizes(slices=255, size_px=512)
SMOKE = Sizes(slices=40, size_px=256, smoke=True)


class Bench:
    def __init__(self, root: Path, sizes: Sizes) -> None:
        self.root = self._scratch = root
        self.sizes = sizes
        self.servers = ExitStack()

    def count(self, full: int, *, smoke: int = 1) -> int:
        return smoke if self.sizes.smoke else full

    @cached_property
    def body(self) -> Body:
        return real_anatomy(self.sizes.slices, self.sizes.size_px)

    @cached_property
    def scan(self) -> Study:
        return save_study(export_series(self.body), Path(tempfile.mkdtemp(dir=self.root)))

    def scan_at(self, slice_mm: float) -> Study:
        """The same anatomy in other slices."""
        return self.save(export_series(real_anatomy(round(LENGTH_MM / slice_mm), self.sizes.size_px)))

    @cached_property
    def node(self) -> LiveNode:
        """It has reported one study, so it is warm. Rows leave it idle."""
        node = self.servers.enter_context(live_node(Path(tempfile.mkdtemp(dir=self.root))))
        node.send_and_wait(self.study())
        return node

    @contextmanager
    def row(self) -> Iterator[None]:
        """A row's files are deleted after it. If it fails, the next gets a new node."""
        with tempfile.TemporaryDirectory(dir=self.root) as scratch:
            self._scratch = Path(scratch)
            try:
                yield
            except Exception:
                self.stop_node()
                raise
        self.sync()

    def stop_node(self) -> None:
        vars(self).pop("node", None)
        self.servers.close()

    def sync(self) -> None:
        """So that no timing waits for earlier writes. A smoke run need not wait for the whole machine's."""
        if not self.sizes.smoke:
            os.sync()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def save(self, images: Iterable[Dataset]) -> Study:
        return save_study(images, self.new_folder())

    def studies(self, count: int, original: Study | None = None) -> list[Study]:
        """Copies, by default of :attr:`scan`."""
        studies = [copy_study(original or self.scan, self.new_folder()) for _ in range(count)]
        self.sync()
        return studies

    def study(self, original: Study | None = None) -> Study:
        return self.studies(1, original)[0]

    def run(self, *command: object, env: Mapping[str, str] | None = None) -> str:
        """What it prints. ``env`` is added to the environment."""
        words = [*map(str, command)]
        environment = {**os.environ, **(env or {})}
        return subprocess.check_output(words, cwd=self.root, env=environment, text=True, timeout=1800)

    def analyze_command(self, studies: Sequence[Study]) -> list[object]:
        return [MMGA, "analyze", *(study.folder for study in studies), "--json", "--out", self.new_folder()]

    def analyze(self, studies: Sequence[Study]) -> list[Record]:
        return results_of(studies, self.run(*self.analyze_command(studies)))


def results_of(studies: Sequence[Study], printed: str) -> list[Record]:
    """In the order of the studies. Each must have one, and its report."""
    found = {record["study_uid"]: record for record in records(printed)}
    assert len(printed.splitlines()) == len(studies), printed
    assert all(record["files"] and Path(record["files"][0]).exists() for record in found.values()), printed
    return [found[study.uid] for study in studies]


def verdicts(record: Record) -> tuple[str, str]:
    return record["sides"]["left"]["verdict"], record["sides"]["right"]["verdict"]


def check_nodule(record: Record) -> None:
    assert verdicts(record) == ("flagged", "not_flagged"), record


def analyze_nodule(path: Path) -> None:
    """With ``mmga.analyze``, which loads torch into this process."""
    (result,) = mmga.analyze(path)
    assert (result.left.verdict, result.right.verdict) == ("flagged", "not_flagged"), result


def take_turns(tries: int, *works: Callable[[], object]) -> list[list[float]]:
    """The times of each piece of work. They take turns, so that a slow minute slows them all."""
    rounds = [[timed(work) for work in works] for _ in range(tries)]
    return [list(times) for times in zip(*rounds, strict=True)]


def timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started
