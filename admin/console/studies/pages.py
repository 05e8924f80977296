"""The pages on studies. Each form posts to a route that calls the API's function."""

from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from mmga.admin.console.studies import api
from mmga.admin.console.studies.listing import StudySearch
from mmga.admin.console.studies.queue import InQueue
from mmga.admin.console.studies.reads import MEANINGS
from mmga.admin.console.web.dependencies import LARGEST_NUMBER, AdminDep, PathNumber, ReaderDep, SiteDep
from mmga.admin.console.web.rendering import after, page
from mmga.inference.data.findings import Algorithm, Side

router = APIRouter(include_in_schema=False)


@router.get("/")
def studies(request: Request, site: SiteDep, me: ReaderDep, search: Annotated[StudySearch, Query()]) -> Response:
    """Show one page of the study list."""
    asked = urlencode(search.model_dump(exclude_defaults=True, exclude={"after"}))
    return page(request, "studies", found=api.list_studies(site, me, search), search=search, asked=asked)


@router.get("/studies/{study_id}")
def study(
    request: Request, site: SiteDep, me: ReaderDep, study_id: PathNumber, place: Annotated[InQueue, Query()]
) -> Response:
    """Show one study."""
    found = api.show_study(site, me, study_id)
    bundle = site.points.bundle
    is_of_served = found.analysis and found.analysis.bundle_hash == bundle.hash
    simulated = bundle.manifest.simulated_lesions and is_of_served
    aucs = Algorithm.of(bundle, "A").scorer_aucs if is_of_served else {}
    return page(request, "study", it=found, simulated=simulated, aucs=aucs, meanings=MEANINGS, place=place)


@router.post("/studies/{study_id}/sides/{side}/read")
def read_side(
    site: SiteDep,
    me: ReaderDep,
    study_id: PathNumber,
    side: Side,
    analysis_id: Annotated[int, Form(ge=0, le=LARGEST_NUMBER)],
    answer: Annotated[Literal["agree", "disagree", "withdraw"], Form()],
) -> Response:
    """Record or withdraw a read, and return to that side."""
    agrees = {"agree": True, "disagree": False, "withdraw": None}[answer]
    api.read_side(site, me, study_id, side, api.ReadRequest(analysis_id=analysis_id, agrees=agrees))
    return RedirectResponse(f"/studies/{study_id}#{side}", 303)


@router.post("/studies/{study_id}/reanalyze")
def reanalyze(site: SiteDep, me: AdminDep, study_id: PathNumber) -> Response:
    """Queue the study for a new analysis."""
    api.reanalyze(site, me, study_id)
    return after(f"/studies/{study_id}", "queued")


@router.post("/studies/{study_id}/resend")
def resend(site: SiteDep, me: AdminDep, study_id: PathNumber) -> Response:
    """Queue the study's current report again."""
    queued = api.resend(site, me, study_id).count
    return after(f"/studies/{study_id}", "resent" if queued else "unsent")


@router.post("/studies/{study_id}/confirm-details")
def confirm_details(
    site: SiteDep, me: AdminDep, study_id: PathNumber, accession: Annotated[str | None, Form()] = None
) -> Response:
    """Confirm the study's patient details, or an accession number."""
    api.confirm_details(site, me, study_id, api.ConfirmRequest(accession=accession))
    return after(f"/studies/{study_id}", "confirmed")
