"""The API for the operating point and health. The pages call these same functions."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field
from sqlalchemy import func, select

from mmga.admin.console.operations.health import Load, Scanner, read_load, read_scanners
from mmga.admin.console.operations.operating_point import Preview, preview
from mmga.admin.console.operations.rate_shifts import RateShift, current_shifts
from mmga.admin.console.web.dependencies import AdminDep, ReaderDep, Site, SiteDep
from mmga.admin.console.web.openapi import BEARER, CountResponse
from mmga.common.errors import MmgaError
from mmga.conf.values import OperatingPoint
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import OperatingPointRow
from mmga.scp.operations import actions
from mmga.scp.operations.check import Check, check_destination
from mmga.scp.operations.reload import ConfigChanges, reload_node
from mmga.scp.workflow.operating_point import InForce
from mmga.weights.manifest import Curve, HeldOut, Thresholds

router = APIRouter(prefix="/api", dependencies=[BEARER])
_CHANGES_SHOWN = 20
Seen = Annotated[str | None, Query(description="The `revision` that you saw. If it is out of date, the answer is 409")]


class PointRequest(BaseModel):
    point: OperatingPoint = Field(description="A, B, C or a number between 0 and 1")


class PreviewQuery(BaseModel):
    point: OperatingPoint | None = Field(None, description="A, B, C or a number. By default the one in force")
    prevalence: float | None = Field(None, gt=0, lt=1, description="By default console.prevalence")


@dataclass(frozen=True)
class PointChange:
    point: str
    set_at: float
    actor: str
    ended_at: float | None
    ended_by: str | None
    on_these_weights: bool


@dataclass(frozen=True)
class OperatingPointDetail:
    in_force: InForce
    thresholds: Thresholds
    curve: Curve | None
    """Of the cases that set the thresholds, so it is optimistic."""
    held_out: HeldOut | None
    """Of test patients, with 95% intervals."""
    history: list[PointChange]
    revision: str
    """It changes whenever a point is set or ended."""


@dataclass(frozen=True)
class Health:
    load: Load
    scanners: list[Scanner]
    shifts: list[RateShift]


@router.get("/operating-point", tags=["Operating point"])
def show_point(site: SiteDep, me: ReaderDep) -> OperatingPointDetail:
    """The point in force, the bundle's thresholds and curves, and the latest changes.

    `held_out` is of test patients. `curve` is of the cases that set the thresholds, so it is optimistic.
    """
    bundle = site.points.bundle
    with site.reading.begin() as tx:
        rows = tx.scalars(select(OperatingPointRow).order_by(OperatingPointRow.id.desc()).limit(_CHANGES_SHOWN))
        history = [
            PointChange(row.point, row.set_at, row.actor, row.ended_at, row.ended_by, row.bundle_hash == bundle.hash)
            for row in rows
        ]
        return OperatingPointDetail(
            in_force=site.points.in_force(tx),
            thresholds=bundle.manifest.thresholds,
            curve=bundle.manifest.curve,
            held_out=bundle.manifest.held_out,
            history=history,
            revision=_revision(tx),
        )


def _revision(tx: Transaction) -> str:
    made, ended = tx.execute(select(func.count(OperatingPointRow.id), func.count(OperatingPointRow.ended_at))).one()
    return str(made + ended)


def _refuse_if_changed(tx: Transaction, site: Site, seen: str | None) -> None:
    if seen is not None and seen != _revision(tx):
        raise MmgaError(
            "nothing was changed, as the operating point has changed since you looked. "
            f"It is now {site.points.in_force(tx)}. Look at it again"
        )


@router.get("/operating-point/preview", tags=["Operating point"])
def preview_point(site: SiteDep, me: ReaderDep, query: Annotated[PreviewQuery, Query()]) -> Preview:
    """What a point would mean, and which recent studies would change. `basis` says whose the figures are."""
    site.audit_view(me, "studies listed")
    with site.reading.begin() as tx:
        point = query.point or site.points.in_force(tx).point
        return preview(tx, site.points.bundle, point, query.prevalence or site.settings.console.prevalence)


@router.put("/operating-point", tags=["Operating point"])
def set_point(site: SiteDep, me: AdminDep, wanted: PointRequest, seen: Seen = None) -> InForce:
    """Set it, from the next analysis on. For admins."""
    with site.writing.begin() as tx:
        _refuse_if_changed(tx, site, seen)
        site.points.set(tx, wanted.point, actor=me.actor)
        return site.points.in_force(tx)


@router.post("/operating-point/undo", tags=["Operating point"])
def undo_point(site: SiteDep, me: AdminDep, seen: Seen = None) -> InForce:
    """Take back the last change. For admins."""
    with site.writing.begin() as tx:
        _refuse_if_changed(tx, site, seen)
        site.points.undo(tx, actor=me.actor)
        return site.points.in_force(tx)


@router.get("/health", tags=["Health"])
def show_health(site: SiteDep, me: ReaderDep) -> Health:
    """The queue, problems, disk and workers, each scanner's verdicts by week, and any real shift in them."""
    return Health(read_load(site), read_scanners(site), current_shifts(site))


@router.post("/health/acknowledge", tags=["Health"])
def acknowledge(site: SiteDep, me: AdminDep) -> CountResponse:
    """Clear the alerts, drop the deliveries that were given up, and forget silent senders. For admins."""
    return CountResponse(actions.acknowledge(site.settings, actor=me.actor, clock=site.writing.clock))


@router.post("/health/resend", tags=["Health"])
def resend_given_up(site: SiteDep, me: AdminDep) -> CountResponse:
    """Try again every delivery that was given up. For admins."""
    return CountResponse(actions.resend(site.settings, actor=me.actor, clock=site.writing.clock))


@router.post("/reload", tags=["Health"])
def reload_config(site: SiteDep, me: AdminDep) -> ConfigChanges:
    """Apply the node's config file, as `mmga reload` does. For admins. A bad file changes nothing, and gets 409."""
    return reload_node(site.settings, actor=me.actor)


@router.post("/destinations/{name:path}/test", tags=["Health"])
def try_destination(site: SiteDep, me: AdminDep, name: str) -> Check:
    """Try one of the config file's destinations as `mmga check` does, sending no result. For admins."""
    destinations = {destination.name: destination for destination in site.settings.effective_destinations}
    destination = destinations.get(name)
    if not destination:
        raise HTTPException(404, "there is no such destination")
    result = check_destination(destination, site.settings)
    site.audit(me, "destination tested", detail=f"{name}: {'ok' if result.ok else 'failed'}")
    return result
