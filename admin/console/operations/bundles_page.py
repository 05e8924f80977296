"""The page on the served bundle and its shadow. Each form posts to a route that calls the API's function."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from mmga.admin.console.operations import bundles_api as api
from mmga.admin.console.operations.api import Seen
from mmga.admin.console.web.dependencies import AdminDep, ReaderDep, SiteDep
from mmga.admin.console.web.rendering import after, page

router = APIRouter(prefix="/bundles", include_in_schema=False)


@router.get("")
def bundles_page(request: Request, site: SiteDep, me: ReaderDep, offset: api.Offset = 0) -> Response:
    """Show the bundles and their comparison."""
    comparison = api.show_comparison(site, me, offset)
    return page(
        request, "bundles", bundles=api.show_bundles(site, me), comparison=comparison, offset=offset, rows=api.ROWS
    )


@router.post("/shadow")
def start_shadow_form(site: SiteDep, me: AdminDep, wanted: Annotated[api.BundleFolder, Form()]) -> Response:
    """Put a bundle in the shadow."""
    api.start_shadow(site, me, wanted)
    return after("/bundles", "changed")


@router.post("/shadow/stop")
def stop_shadow_form(site: SiteDep, me: AdminDep) -> Response:
    """End the shadow."""
    api.stop_shadow(site, me)
    return after("/bundles", "changed")


@router.post("/promote")
def promote_form(site: SiteDep, me: AdminDep, seen: Seen = None) -> Response:
    """Serve the shadow bundle."""
    api.promote(site, me, seen)
    return after("/bundles", "changed")


@router.post("/rollback")
def roll_back_form(site: SiteDep, me: AdminDep, seen: Seen = None) -> Response:
    """Take back the latest promotion."""
    api.roll_back(site, me, seen)
    return after("/bundles", "changed")
