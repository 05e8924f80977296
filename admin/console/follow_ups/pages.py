"""The pages on follow-ups. Each form posts to a route that calls the API's function."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from mmga.admin.console.follow_ups import api
from mmga.admin.console.follow_ups.listing import FollowUpSearch, count_follow_ups
from mmga.admin.console.follow_ups.plan_request import PlanRequest
from mmga.admin.console.web.dependencies import (
    FormFields,
    PathNumber,
    RadiologistDep,
    RadiologistOrAdminDep,
    ReaderDep,
    SiteDep,
)
from mmga.admin.console.web.rendering import after, page

router = APIRouter(include_in_schema=False)


@router.get("/follow-ups")
def follow_ups(request: Request, site: SiteDep, me: ReaderDep, search: Annotated[FollowUpSearch, Query()]) -> Response:
    """Show one page of a list of follow-ups."""
    with site.reading.begin() as tx:
        counts = count_follow_ups(tx)
    return page(request, "follow_ups", found=api.list_follow_ups(site, me, search), search=search, counts=counts)


@router.get("/follow-ups/{follow_up_id}")
def follow_up(request: Request, site: SiteDep, me: ReaderDep, follow_up_id: PathNumber) -> Response:
    """Show one follow-up."""
    found = api.show_follow_up(site, me, follow_up_id)
    return page(request, "follow_up", it=found.follow_up, captions=found.key_images)


@router.post("/follow-ups/{follow_up_id}/plan")
def change_plan(
    site: SiteDep, me: RadiologistDep, follow_up_id: PathNumber, form: FormFields, version: Annotated[int, Form()]
) -> Response:
    """Replace the plan."""
    api.change_plan(site, me, follow_up_id, api.PlanChange(version=version, plan=PlanRequest.of_form(form, "")))
    return after(f"/follow-ups/{follow_up_id}", "changed")


@router.post("/follow-ups/{follow_up_id}/done")
def mark_done(
    site: SiteDep, me: RadiologistOrAdminDep, follow_up_id: PathNumber, version: Annotated[int, Form()]
) -> Response:
    """Close the follow-up."""
    api.mark_done(site, me, follow_up_id, api.SeenVersion(version=version))
    return after(f"/follow-ups/{follow_up_id}", "changed")
