"""The console's routes, put together."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from mmga.admin.console.access import pages as access_pages
from mmga.admin.console.access import sso_pages
from mmga.admin.console.access.auth_middleware import authenticate
from mmga.admin.console.access.new_secrets import NewSecrets
from mmga.admin.console.follow_ups import api as follow_up_api
from mmga.admin.console.follow_ups import pages as follow_up_pages
from mmga.admin.console.operations import api as operations_api
from mmga.admin.console.operations import bundles_api, bundles_page, erasure, monitoring, validation
from mmga.admin.console.operations import pages as operations_pages
from mmga.admin.console.signing import api as signing_api
from mmga.admin.console.signing import pages as signing_pages
from mmga.admin.console.studies import api as study_api
from mmga.admin.console.studies import pages as study_pages
from mmga.admin.console.studies import stow, viewer_api
from mmga.admin.console.web.dependencies import Site
from mmga.admin.console.web.openapi import PinnedApi
from mmga.admin.console.web.rendering import refusal
from mmga.common.errors import MmgaError

ROUTE_MODULES = (
    study_pages,
    signing_pages,
    follow_up_pages,
    operations_pages,
    access_pages,
    sso_pages,
    study_api,
    viewer_api,
    signing_api,
    follow_up_api,
    operations_api,
    erasure,
    stow,
    monitoring,
    validation,
    bundles_api,
    bundles_page,
)


def build_app(site: Site) -> FastAPI:
    """Return the console's application for ``site``.

    FastAPI's own pages for the API are off, since they load scripts from the network.
    """
    app = PinnedApi(
        title="mmga",
        version=version("mmga"),
        description="Research software, not a medical device.",
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError, MmgaError), _refuse),
    )
    app.state.site = site
    app.state.new_secrets = NewSecrets()
    app.middleware("http")(authenticate)
    for module in ROUTE_MODULES:
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(request, error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return refusal(request, 422, f"{first['loc'][-1]}: {first['msg'].removeprefix('Value error, ')}")
    return refusal(request, 409, str(error))
