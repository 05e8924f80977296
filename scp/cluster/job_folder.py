"""A job and its answer on shared storage: JSON, with paths relative to the data folder.

A worker writes nowhere else. The node moves the report into the study's folder only when it accepts the answer, so a
worker that was given up on cannot touch a study.
"""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from mmga.common.files import make_folder, sync
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.job import Failure, Job, JobResult


class _Message(BaseModel):
    """Dataclasses are validated on their way in too, which turns numpy's numbers into plain ones."""

    model_config = ConfigDict(frozen=True, extra="forbid", revalidate_instances="always", ser_json_inf_nan="constants")


class _JobRequest(_Message):
    job: Job


class JobReply(_Message):
    """What a worker writes when a job has ended."""

    answer: JobResult | Failure
    build: dict[str, str]
    """What the worker's disk held by then."""
    unread: tuple[Path, ...]
    """The files that the worker could not open, relative to the data folder."""


class JobFolder:
    """``jobs/NAME``. Its methods raise :class:`OSError`, or :class:`ValueError` for content that is not valid."""

    def __init__(self, data: DataFolder, name: str) -> None:
        self._root = data.root
        self.path = data.jobs / name
        self._job = self.path / "job.json"
        self._reply = self.path / "reply.json"
        self._report = self.path / "report"

    def write_job(self, job: Job) -> None:
        """Make the folder. The job's report is to be written inside it."""
        job = replace(job, folder=job.folder and self._report)
        request = _JobRequest(job=_with_paths(job, lambda path: path.relative_to(self._root)))
        self.path.mkdir(parents=True)
        self._job.write_bytes(request.model_dump_json(exclude_defaults=True).encode())

    def read_job(self) -> Job:
        """The job, with this machine's paths."""
        return _with_paths(_JobRequest.model_validate_json(self._job.read_bytes()).job, self.absolute)

    def write_reply(self, reply: JobReply) -> None:
        """The node reads it only after a heartbeat lists the job as done."""
        self._reply.write_bytes(reply.model_dump_json().encode())

    def read_reply(self) -> JobReply:
        """What the worker wrote."""
        return JobReply.model_validate_json(self._reply.read_bytes())

    def absolute(self, path: Path) -> Path:
        """This machine's path for one in a job or a reply."""
        if path.is_absolute() or ".." in path.parts:
            raise ValueError("a path leaves the data folder")
        return self._root / path

    def move_report(self, result: JobResult, *, to: Path) -> None:
        """Move the result's report, if it has one. Nothing moves unless each of its files is there."""
        if not result.draft:
            return
        named = {name for draft in (result.draft, *result.other_variants.values()) for name in draft.files}
        if not named <= {path.name for path in self._report.iterdir()}:
            raise ValueError("the report lacks a file")
        make_folder(to.parent)
        self._report.rename(to)
        sync(to.parent)

    def remove(self) -> None:
        """Delete what can be deleted. It never raises."""
        shutil.rmtree(self.path, ignore_errors=True)


def _with_paths(job: Job, convert: Callable[[Path], Path]) -> Job:
    folder = job.folder and convert(job.folder)
    return replace(job, files=tuple(map(convert, job.files)), reference=convert(job.reference), folder=folder)


def can_open(path: Path) -> bool:
    """Whether this process can open the file for reading."""
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError:
        return False
    return True
