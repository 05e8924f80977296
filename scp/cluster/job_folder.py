"""A job and its answer on shared storage: JSON, with paths relative to the data folder.

A worker writes nowhere else. The node moves the report into the study's folder only when it accepts the answer, so a
worker that was given up on cannot touch a study.
"""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import date
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, cast, get_args, get_origin, get_type_hints, is_typeddict

from pydantic import BaseModel, TypeAdapter

from mmga.common.files import make_folder, sync
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.job import Failure, Job, JobResult

_hints, _adapter = cache(get_type_hints), cache(TypeAdapter)


@dataclass(frozen=True)
class JobReply:
    answer: JobResult | Failure
    build: dict[str, str]
    """What the worker's disk held by then."""
    unread: tuple[Path, ...]
    """The files that the worker could not open."""


class JobFolder:
    def __init__(self, data: DataFolder, token: str) -> None:
        self._root, self.path = data.root, data.jobs / token
        self._job, self._reply, self._report = (self.path / name for name in ("job.json", "reply.json", "report"))

    def write_job(self, job: Job) -> None:
        self.path.mkdir(parents=True)
        self._job.write_text(json.dumps(self._encode(replace(job, folder=job.folder and self._report))))

    def read_job(self) -> Job:
        return cast(Job, self._decode(Job, json.loads(self._job.read_text())))

    def has_reply(self) -> bool:
        return self._reply.exists()

    def write_reply(self, reply: JobReply) -> None:
        self._reply.write_text(json.dumps(self._encode(reply)))

    def read_reply(self) -> JobReply:
        return cast(JobReply, self._decode(JobReply, json.loads(self._reply.read_text())))

    def move_report(self, outcome: JobResult, *, to: Path) -> None:
        """Raise unless each of its files is there."""
        if outcome.draft:
            named = {name for draft in (outcome.draft, *outcome.other_variants.values()) for name in draft.files}
            if not named <= {path.name for path in self._report.iterdir()}:
                raise ValueError("the report lacks a file")
            make_folder(to.parent)
            self._report.rename(to)
            sync(to.parent)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _encode(self, value: Any) -> Any:
        """A mapping becomes a list of pairs, since its keys may be tuples."""
        if is_dataclass(value):
            return {each.name: self._encode(getattr(value, each.name)) for each in fields(value)}
        if isinstance(value, Mapping | tuple | list):
            return [self._encode(item) for item in (value.items() if isinstance(value, Mapping) else value)]
        if isinstance(value, BaseModel):
            return value.model_dump(exclude_defaults=True)
        if isinstance(value, Path | date):
            return str(value.relative_to(self._root) if isinstance(value, Path) else value)
        return value.tolist() if hasattr(value, "tolist") else value

    def _decode(self, kind: Any, value: Any) -> Any:
        """Only the declared types are built. Pydantic checks the leaves: it cannot describe what may hold pixels."""
        origin, parts = get_origin(kind), get_args(kind)
        if origin is UnionType:
            if value is None and NoneType in parts:
                return None
            if len(kinds := [part for part in parts if part is not NoneType]) == 1:
                return self._decode(kinds[0], value)
            if all(map(is_dataclass, kinds)):
                return self._decode(next(each for each in kinds if _hints(each).keys() == value.keys()), value)
        if is_dataclass(kind) or is_typeddict(kind):
            return kind(**{name: self._decode(_hints(kind)[name], each) for name, each in dict(value).items()})
        if origin in (Mapping, dict):
            return {self._decode(parts[0], key): self._decode(parts[1], each) for key, each in value}
        if origin is tuple and parts[-1] is ...:
            return tuple(self._decode(parts[0], each) for each in value)
        if kind is not Path:
            return _adapter(kind).validate_python(value)
        if (path := Path(value)).is_absolute() or ".." in path.parts:
            raise ValueError("a path leaves the data folder")
        return self._root / path


def can_open(path: Path) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError:
        return False
    return True
