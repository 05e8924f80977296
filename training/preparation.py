"""What any recipe checks before it trains."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from mmga.conf.errors import MmgaError
from mmga.training.dataset import Role, Source, find_sources
from mmga.training.workspace import Workspace


def usable_sources(data: Path) -> list[Source]:
    """The folder's volumes, if every role has enough labelled patients."""
    sources = [source for source in find_sources(data) if source.role is not Role.UNUSED]
    for role, fewest in ((Role.DETECTORS, 1), (Role.TUNING, 2), (Role.TEST, 1)):
        count = len({source.patient for source in sources if source.role is role and source.labelled})
        if count < fewest:
            raise MmgaError(f"too few patients: {count} with labels fell in the {role} set, which needs {fewest}")
    return sources


def claim(workspace: Workspace, options: Mapping[str, object], sources: Sequence[Source]) -> None:
    """Refuse a work folder whose checkpoints, from other data or options, would be taken for this run's."""
    run = json.dumps({**options, "volumes": {it.name: it.role for it in sources}}, indent=2)
    path = workspace.path(".", "run.json")
    if path.exists() and path.read_text() != run:
        raise MmgaError(f"{workspace.folder} holds a run with other volumes or options: name another --work folder")
    path.write_text(run)
