"""The API for the served bundle and its shadow. The page calls these same functions."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field, field_validator

from mmga.admin.console.operations.api import Seen
from mmga.admin.console.operations.comparison import Comparison, compare
from mmga.admin.console.web.dependencies import AdminDep, ReaderDep, SiteDep
from mmga.admin.console.web.openapi import BEARER
from mmga.scp.operations import bundles
from mmga.scp.operations.bundles import Bundles

router = APIRouter(prefix="/api/bundles", dependencies=[BEARER], tags=["Bundles"])
ROWS = 100
Offset = Annotated[int, Query(ge=0, description="How many studies to skip")]


class BundleFolder(BaseModel):
    folder: str = Field(description="The bundle's folder on the node's machine, as an absolute path")

    @field_validator("folder")
    @classmethod
    def _is_absolute(cls, folder: str) -> str:
        folder = folder.strip()
        if not (folder.isprintable() and Path(folder).is_absolute()):
            raise ValueError("give the whole path on the node's machine, such as /var/lib/mmga/my-weights")
        return folder


@router.get("")
def show_bundles(site: SiteDep, me: ReaderDep) -> Bundles:
    """The served bundle, and any that is in its shadow."""
    with site.reading.begin() as tx:
        return bundles.read_bundles(tx, site.settings)


@router.get("/comparison")
def show_comparison(site: SiteDep, me: ReaderDep, offset: Offset = 0) -> Comparison:
    """The shadow against the served bundle: the counts on all studies, and 100 studies, disagreements first."""
    with site.reading.begin() as tx:
        comparison = compare(tx, bundles.read_bundles(tx, site.settings))
    return replace(comparison, studies=comparison.studies[offset : offset + ROWS])


@router.put("/shadow")
def start_shadow(site: SiteDep, me: AdminDep, wanted: BundleFolder) -> Bundles:
    """Put a bundle in the shadow, in place of any other. It sends nothing. For admins."""
    return bundles.start_shadow(site.settings, Path(wanted.folder), actor=me.actor, clock=site.writing.clock)


@router.delete("/shadow")
def stop_shadow(site: SiteDep, me: AdminDep) -> Bundles:
    """End the shadow. For admins."""
    return bundles.stop_shadow(site.settings, actor=me.actor, clock=site.writing.clock)


@router.post("/promote")
def promote(site: SiteDep, me: AdminDep, seen: Seen = None) -> Bundles:
    """Serve the shadow bundle. It answers once the node serves it. For admins."""
    return bundles.promote(site.settings, actor=me.actor, seen=seen)


@router.post("/rollback")
def roll_back(site: SiteDep, me: AdminDep, seen: Seen = None) -> Bundles:
    """Serve again what was served before the latest promotion. For admins."""
    return bundles.roll_back(site.settings, actor=me.actor, seen=seen)
