"""What any recipe checks before it trains."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from mmga.common.errors import MmgaError
from mmga.training.data.dataset import Source, Split, find_sources
from mmga.training.learning.workspace import Workspace


def usable_sources(data: Path) -> list[Source]:
    """The folder's volumes, if every role has enough labelled patients."""
    sources = [source for source in find_sources(data) if source.role is not Split.UNUSED]
    for role, fewest in ((Split.DETECTORS, 1), (Split.TUNING, 2), (Split.TEST, 1)):
        count = len({source.patient for source in sources if source.role is role and source.labelled})
        if count < fewest:
            raise MmgaError(f"too few patients: {count} with labels fell in the {role} set, which needs {fewest}")
    return sources


def claim(workspace: Workspace, options: Mapping[str, object], sources: Sequence[Source]) -> None:
    """Refuse a work folder whose checkpoints, from other data, options or stages, would be taken for this run's.

    Until something has learnt from them, volumes may be mended, added or taken out, and only those are read again.
    """
    volumes = {source.name: _identity(source) for source in sources}
    run = json.dumps({"release": version("mmga"), **options, "volumes": volumes}, indent=2)
    path = workspace.path(".", "run.json")
    kept = path.read_text() if path.exists() else run
    if kept != run:
        earlier = json.loads(kept)
        if earlier | {"volumes": volumes} != json.loads(run) or workspace.has_learnt:
            other = "other volumes or options, or by another release"
            raise MmgaError(f"{workspace.folder} holds a run with {other}: name another --work folder")
        for source in sources:
            if earlier["volumes"].get(source.name) != volumes[source.name]:
                workspace.subject_path(source).unlink(missing_ok=True)
    path.write_text(run)


def _identity(source: Source) -> str:
    """Its role, with a digest of the lesions that people marked."""
    marks = source.boxes or source.lesions
    return f"{source.role} {hashlib.sha256(marks.read_bytes()).hexdigest()[:12]}" if marks else source.role
