"""``mmga.analyze``: the same analysis as the command's, for a Python program."""

import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import ValidationError

from mmga.admin.analyze.batch import AnalysedStudy, report_problems
from mmga.admin.analyze.results import SideResult, StudyResult
from mmga.admin.analyze.summary import Summary
from mmga.common.errors import MmgaError
from mmga.conf.schema import InferenceSettings
from mmga.inference.files.search import search
from mmga.weights.manifest import Bundle

if TYPE_CHECKING:
    from mmga.inference.pipeline import Pipeline

__all__ = ["MmgaError", "SideResult", "StudyResult", "UnreadableFileWarning", "analyze"]

_ONE_AT_A_TIME = threading.Lock()
_warm: "tuple[object, Pipeline] | None" = None
"""The last call's pipeline, after what it was made from."""


class UnreadableFileWarning(UserWarning):
    """A file could not be used. The other files were analysed."""


def analyze(
    *paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    operating_point: Literal["A", "B", "C"] | float = "A",
    bundle: str | os.PathLike[str] | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> list[StudyResult]:
    """Return the result of each study in ``paths``: DICOM files, folders, DICOMDIRs, zip files or NIfTI volumes.

    A list of paths will do too. The keywords are those of ``[inference]`` in a config file, which is not read. Nothing
    is printed. The networks stay loaded for the next call. A study that fails is ``not_assessed``, and a damaged file
    gives an :class:`UnreadableFileWarning`. Raises :class:`MmgaError` if there is no study, a keyword has a wrong
    value, or the bundle cannot be used.
    """
    if not paths:
        raise TypeError("analyze() needs at least one path")
    named = [Path(path) for each in paths for path in ([each] if isinstance(each, (str, os.PathLike)) else each)]
    if not named:
        raise MmgaError("the list of paths is empty")
    settings = _settings(operating_point=operating_point, device=device, threads=threads)
    opened = Bundle.open(Path(bundle) if bundle else None)
    opened.require_fit_scorer()
    with search(named) as found:
        report_problems(found.problems, named, has_study=bool(found.studies), tell=_warn)
        results = []
        with _pipeline(opened, settings) as pipeline:
            for each in found.studies:
                findings = AnalysedStudy.of(each, pipeline, settings.operating_point).findings
                (line,) = Summary.of(findings).placed(each, []).printed(as_json=True)
                results.append(StudyResult.of(line))
    return results


def _settings(**values: object) -> InferenceSettings:
    try:
        return InferenceSettings.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise MmgaError(f"{fault['loc'][0]}={fault['input']!r}: {fault['msg']}") from None


def _warn(sentence: str) -> None:
    warnings.warn(sentence, UnreadableFileWarning, stacklevel=4)


@contextmanager
def _pipeline(bundle: Bundle, settings: InferenceSettings) -> Iterator["Pipeline"]:
    """The pipeline wants torch on one thread. The caller's own networks get theirs back."""
    import torch

    from mmga.inference.pipeline import Pipeline

    global _warm
    made_from = bundle, settings.device, settings.threads, os.getpid()  # Its threads do not survive a fork.
    with _ONE_AT_A_TIME:
        callers_threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            if not _warm or _warm[0] != made_from:
                _warm = made_from, Pipeline(bundle, settings)
            yield _warm[1]
        finally:
            torch.set_num_threads(callers_threads)
