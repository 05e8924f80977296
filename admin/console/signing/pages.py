"""The queue's page, and the page on which a radiologist signs."""

from collections.abc import Mapping
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from mmga.admin.console.follow_ups.plan_request import PlanRequest
from mmga.admin.console.signing import api
from mmga.admin.console.studies import api as study_api
from mmga.admin.console.studies.queue import InQueue, QueueSearch, count_entries, find_entries, neighbour
from mmga.admin.console.web.dependencies import FormFields, PathNumber, RadiologistDep, ReaderDep, SiteDep
from mmga.admin.console.web.rendering import after, page
from mmga.inference.data.findings import Side

router = APIRouter(include_in_schema=False)


@router.get("/queue")
def queue(request: Request, site: SiteDep, me: ReaderDep, search: Annotated[QueueSearch, Query()]) -> Response:
    """Show one page of the queue."""
    found = api.list_queue(site, me, search)
    with site.reading.begin() as tx:
        count = count_entries(tx)
        has_deleted = bool(find_entries(tx, QueueSearch(images="deleted", limit=1)).entries)
    return page(request, "queue", found=found, search=search, count=count, has_deleted=has_deleted)


@router.get("/queue/{way}")
def step(
    site: SiteDep, me: ReaderDep, way: Literal["next", "previous"], place: Annotated[InQueue, Query()]
) -> Response:
    """Go to the next or the previous study that is still undecided now."""
    with site.reading.begin() as tx:
        found = neighbour(tx, place, backwards=way == "previous")
    if not found:
        return after(f"/queue?order={place.queue}", "queue_end")
    study_id, there = found
    return RedirectResponse(f"/studies/{study_id}{there.query}", 303)


@router.post("/studies/{study_id}/sides/{side}/point")
def mark_point(
    site: SiteDep, me: RadiologistDep, study_id: PathNumber, side: Side, mark: Annotated[api.PointMark, Form()]
) -> Response:
    """Queue a point for a worker, and return to the study."""
    api.mark_point(site, me, study_id, side, mark)
    return RedirectResponse(f"/studies/{study_id}", 303)


@router.post("/studies/{study_id}/sides/{side}/point/discard")
def discard_point(site: SiteDep, me: RadiologistDep, study_id: PathNumber, side: Side) -> Response:
    """Discard a point, and return to the study."""
    api.discard_point(site, me, study_id, side)
    return RedirectResponse(f"/studies/{study_id}", 303)


@router.get("/studies/{study_id}/sign")
def review(
    request: Request, site: SiteDep, me: RadiologistDep, study_id: PathNumber, place: Annotated[InQueue, Query()]
) -> Response:
    """Show what a signature would send and where, and ask for the plans. This page never refreshes itself."""
    wanted = _wanted(request.query_params)
    found = study_api.show_study(site, me, study_id)
    preview = api.preview_signature(site, me, study_id, wanted)  # Last, so that what was read before it still holds.
    return page(request, "sign", it=found, preview=preview, wanted=wanted, place=place.query)


@router.post("/studies/{study_id}/sign")
def sign(
    site: SiteDep, me: RadiologistDep, study_id: PathNumber, form: FormFields, place: Annotated[InQueue, Query()]
) -> Response:
    """Sign, and return to the study."""
    wanted = _wanted(form)
    wanted.plans = {side: PlanRequest.of_form(form, f"{side}_") for side in Side if f"{side}_note" in form}
    api.sign(site, me, study_id, wanted)
    return after(f"/studies/{study_id}{place.query}", "signed")


def _wanted(fields: Mapping[str, object]) -> api.SignatureRequest:
    values = {name: fields.get(name) for name in ("report_id", "revision")}
    values["actions"] = {side: fields[side] for side in Side if side in fields}
    values["point_ids"] = {side: fields[f"{side}_point"] for side in Side if f"{side}_point" in fields}
    try:
        return api.SignatureRequest.model_validate(values)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
