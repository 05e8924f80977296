"""The pages on the operating point, health and the API. Each form posts to a route that calls the API's function."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from mmga.admin.console.operations import api, figures
from mmga.admin.console.web.dependencies import AdminDep, ReaderDep, SiteDep
from mmga.admin.console.web.rendering import after, page
from mmga.conf.values import OperatingPoint, parse_operating_point
from mmga.weights.manifest import HeldOut

router = APIRouter(include_in_schema=False)
_PERCENT_RANGE = (0.01, 99)


@router.get("/operating-point")
def operating_point(
    request: Request, site: SiteDep, me: ReaderDep, point: str | None = None, percent: str | None = None
) -> Response:
    """Show the point in force, and what ``point`` would do at a prevalence of ``percent``.

    If either is not valid, the page says so in place of the figures.
    """
    problem = None
    try:
        query = api.PreviewQuery(point=_typed_point(point), prevalence=_typed_prevalence(percent))
    except ValueError as error:
        problem = str(error)
        query = api.PreviewQuery(point=None, prevalence=None)
    trial = api.preview_point(site, me, query)
    point_detail = api.show_point(site, me)
    marks = {**dict(point_detail.thresholds), "now": point_detail.in_force.threshold}
    curve = figures.shown_curve(site.points.bundle.manifest)
    return page(
        request,
        "operating_point",
        status=422 if problem else 200,
        problem=problem,
        point_detail=point_detail,
        trial=trial,
        rates=figures.rates_of(curve) if curve else None,
        bounds=figures.bounds_of(curve) if isinstance(curve, HeldOut) else None,
        marked={name: figures.figures_at(curve, at, trial.prevalence) for name, at in marks.items()} if curve else {},
    )


def _typed_point(typed: str | None) -> OperatingPoint | None:
    try:
        return None if typed is None else parse_operating_point(typed)
    except ValueError:
        raise ValueError("Type a threshold between 0 and 1, such as 0.345, or choose A, B or C.") from None


def _typed_prevalence(percent: str | None) -> float | None:
    if percent is None:
        return None
    least, most = _PERCENT_RANGE
    with suppress(ValueError):
        if least <= float(percent) <= most:
            return float(percent) / 100
    raise ValueError(f"Type a prevalence from {least} to {most}%.")


@router.post("/operating-point")
def set_point(
    site: SiteDep, me: AdminDep, wanted: Annotated[api.PointRequest, Form()], seen: api.Seen = None
) -> Response:
    """Set the operating point."""
    api.set_point(site, me, wanted, seen)
    return after("/operating-point", "applied")


@router.post("/operating-point/undo")
def undo_point(site: SiteDep, me: AdminDep, seen: api.Seen = None) -> Response:
    """Take back the last change of the operating point."""
    api.undo_point(site, me, seen)
    return after("/operating-point", "undone")


@router.get("/mode")
def mode(request: Request, me: ReaderDep) -> Response:
    """Show the frame alone. A page with nothing else to refresh takes the node's mode from it."""
    return page(request, "base")


@router.get("/health")
@router.get("/health/reload")  # The page that a reload shows refreshes itself.
def health(request: Request, site: SiteDep, me: ReaderDep) -> Response:
    """Show the node's health."""
    return page(request, "health", health=api.show_health(site, me), tested={}, reloaded=None)


@router.post("/health")
def try_destination(request: Request, site: SiteDep, me: AdminDep, destination: Annotated[str, Form()]) -> Response:
    """Test a destination, and show the result on the health page."""
    tested = {destination: api.try_destination(site, me, destination)}
    return page(request, "health", health=api.show_health(site, me), tested=tested, reloaded=None)


@router.post("/health/reload")
def reload_config(request: Request, site: SiteDep, me: AdminDep) -> Response:
    """Apply the config file, and show what changed on the health page."""
    reloaded = api.reload_config(site, me)
    return page(request, "health", health=api.show_health(site, me), tested={}, reloaded=reloaded)


@router.post("/health/acknowledge")
def acknowledge(site: SiteDep, me: AdminDep) -> Response:
    """Clear the problems that an admin can clear."""
    cleared = api.acknowledge(site, me).count
    return after("/health", "acknowledged" if cleared else "unacknowledged")


@router.post("/health/resend")
def resend_given_up(site: SiteDep, me: AdminDep) -> Response:
    """Queue again every delivery that was given up."""
    queued = api.resend_given_up(site, me).count
    return after("/health", "retried" if queued else "unretried")


@router.get("/reference")
def reference(request: Request, me: ReaderDep) -> Response:
    """Show the API's routes, from its OpenAPI document."""
    return page(request, "reference", document=request.app.openapi())
