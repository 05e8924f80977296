"""The pages on studies, the operating point and health. Each form posts to a route that calls the API's function."""

from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from mmga.admin.console import api
from mmga.admin.console.dependencies import LARGEST_NUMBER, Admin, Number, Reader, SiteDep
from mmga.admin.console.listing import Search
from mmga.admin.console.operating_point import figures_at
from mmga.admin.console.rendering import after, page
from mmga.conf.values import OperatingPoint
from mmga.inference.data.findings import Side

router = APIRouter(include_in_schema=False)


@router.get("/")
def studies(request: Request, site: SiteDep, me: Reader, search: Annotated[Search, Query()]) -> Response:
    asked = urlencode(search.model_dump(exclude_defaults=True, exclude={"after"}))
    return page(request, "studies", found=api.list_studies(site, me, search), search=search, asked=asked)


@router.get("/studies/{study_id}")
def study(request: Request, site: SiteDep, me: Reader, study_id: Number) -> Response:
    found, bundle = api.show_study(site, me, study_id), site.points.bundle
    simulated = bundle.manifest.simulated_lesions and found.analysis and found.analysis.bundle_hash == bundle.hash
    return page(request, "study", it=found, simulated=simulated)


@router.post("/studies/{study_id}/sides/{side}/read")
def read_side(
    site: SiteDep,
    me: Reader,
    study_id: Number,
    side: Side,
    analysis_id: Annotated[int, Form(ge=0, le=LARGEST_NUMBER)],
    answer: Annotated[Literal["agree", "disagree", "withdraw"], Form()],
) -> Response:
    agrees = None if answer == "withdraw" else answer == "agree"
    api.read_side(site, me, study_id, side, api.Said(analysis_id=analysis_id, agrees=agrees))
    return RedirectResponse(f"/studies/{study_id}#{side}", 303)


@router.post("/studies/{study_id}/reanalyze")
def reanalyze(site: SiteDep, me: Admin, study_id: Number) -> Response:
    api.reanalyze(site, me, study_id)
    return after(f"/studies/{study_id}", "queued")


@router.post("/studies/{study_id}/resend")
def resend(site: SiteDep, me: Admin, study_id: Number) -> Response:
    return after(f"/studies/{study_id}", "resent" if api.resend(site, me, study_id).count else "unsent")


@router.get("/operating-point")
def operating_point(
    request: Request,
    site: SiteDep,
    me: Reader,
    point: OperatingPoint | None = None,
    percent: Annotated[float | None, Query(gt=0, lt=100)] = None,
) -> Response:
    trial = api.preview_point(site, me, api.Trial(point=point, prevalence=percent and percent / 100))
    tuning = api.show_point(site, me)
    marks = {**dict(tuning.thresholds), "now": tuning.in_force.threshold}
    curve = tuning.curve
    marked = {name: figures_at(curve, at, trial.prevalence) for name, at in marks.items()} if curve else {}
    return page(request, "operating_point", tuning=tuning, trial=trial, marked=marked)


@router.post("/operating-point")
def set_point(site: SiteDep, me: Admin, wanted: Annotated[api.Wanted, Form()]) -> Response:
    api.set_point(site, me, wanted)
    return after("/operating-point", "applied")


@router.post("/operating-point/undo")
def undo_point(site: SiteDep, me: Admin) -> Response:
    api.undo_point(site, me)
    return after("/operating-point", "undone")


@router.get("/health")
def health(request: Request, site: SiteDep, me: Reader) -> Response:
    return page(request, "health", health=api.show_health(site, me), tested={})


@router.post("/health")
def try_destination(request: Request, site: SiteDep, me: Admin, destination: Annotated[str, Form()]) -> Response:
    tested = {destination: api.try_destination(site, me, destination)}
    return page(request, "health", health=api.show_health(site, me), tested=tested)


@router.post("/health/acknowledge")
def acknowledge(site: SiteDep, me: Admin) -> Response:
    api.acknowledge(site, me)
    return after("/health", "acknowledged")


@router.post("/health/resend")
def resend_given_up(site: SiteDep, me: Admin) -> Response:
    api.resend_given_up(site, me)
    return after("/health", "retried")


@router.get("/reference")
def reference(request: Request, me: Reader) -> Response:
    return page(request, "reference", document=request.app.openapi())
