"""The pages on the operating point, health and the API. Each form posts to a route that calls the API's function."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from mmga.admin.console.operations import api
from mmga.admin.console.operations.operating_point import figures_at
from mmga.admin.console.web.dependencies import AdminDep, ReaderDep, SiteDep
from mmga.admin.console.web.rendering import after, page
from mmga.conf.values import OperatingPoint

router = APIRouter(include_in_schema=False)


@router.get("/operating-point")
def operating_point(
    request: Request,
    site: SiteDep,
    me: ReaderDep,
    point: OperatingPoint | None = None,
    percent: Annotated[float | None, Query(gt=0, lt=100)] = None,
) -> Response:
    """Show the point in force, and what ``point`` would do at a prevalence of ``percent``."""
    trial = api.preview_point(site, me, api.PreviewQuery(point=point, prevalence=percent and percent / 100))
    point_detail = api.show_point(site, me)
    marks = {**dict(point_detail.thresholds), "now": point_detail.in_force.threshold}
    curve = point_detail.curve
    marked = {name: figures_at(curve, at, trial.prevalence) for name, at in marks.items()} if curve else {}
    return page(request, "operating_point", point_detail=point_detail, trial=trial, marked=marked)


@router.post("/operating-point")
def set_point(site: SiteDep, me: AdminDep, wanted: Annotated[api.PointRequest, Form()]) -> Response:
    """Set the operating point."""
    api.set_point(site, me, wanted)
    return after("/operating-point", "applied")


@router.post("/operating-point/undo")
def undo_point(site: SiteDep, me: AdminDep) -> Response:
    """Take back the last change of the operating point."""
    api.undo_point(site, me)
    return after("/operating-point", "undone")


@router.get("/health")
def health(request: Request, site: SiteDep, me: ReaderDep) -> Response:
    """Show the node's health."""
    return page(request, "health", health=api.show_health(site, me), tested={})


@router.post("/health")
def try_destination(request: Request, site: SiteDep, me: AdminDep, destination: Annotated[str, Form()]) -> Response:
    """Test a destination, and show the result on the health page."""
    tested = {destination: api.try_destination(site, me, destination)}
    return page(request, "health", health=api.show_health(site, me), tested=tested)


@router.post("/health/acknowledge")
def acknowledge(site: SiteDep, me: AdminDep) -> Response:
    """Clear the problems that an admin can clear."""
    api.acknowledge(site, me)
    return after("/health", "acknowledged")


@router.post("/health/resend")
def resend_given_up(site: SiteDep, me: AdminDep) -> Response:
    """Queue again every delivery that was given up."""
    api.resend_given_up(site, me)
    return after("/health", "retried")


@router.get("/reference")
def reference(request: Request, me: ReaderDep) -> Response:
    """Show the API's routes, from its OpenAPI document."""
    return page(request, "reference", document=request.app.openapi())
