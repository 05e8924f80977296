"""The page on which an admin validates the model, as ``mmga validate`` does."""

import threading
from typing import Annotated, Literal

from fastapi import APIRouter, File, Form, Request, Response, UploadFile
from fastapi.responses import HTMLResponse

from mmga.admin.console.studies.reads import read_truths
from mmga.admin.console.web.dependencies import AdminDep, SiteDep
from mmga.admin.console.web.rendering import page
from mmga.common.errors import MmgaError
from mmga.common.plural import counted
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import operating_point

router = APIRouter(include_in_schema=False)
_ONE_AT_A_TIME = threading.Lock()
"""Drawing takes a core, which the node's workers need too."""


@router.get("/validation")
def validation_form(request: Request, me: AdminDep) -> Response:
    """Show the form."""
    return page(request, "validation", causes=[])


@router.post("/validation")
def validate(
    request: Request,
    site: SiteDep,
    me: AdminDep,
    table: Annotated[UploadFile | None, File()] = None,
    identify: Annotated[bool, Form()] = False,
    form: Annotated[Literal["html", "json"], Form()] = "html",
) -> Response:
    """Give the validation against the table, or with none against the reads. The table is not kept."""
    # The console starts without scipy and matplotlib.
    from mmga.admin.truth.table import parse_truth
    from mmga.admin.validate.from_ledger import LedgerCases
    from mmga.admin.validate.page import PAGE_POLICY
    from mmga.admin.validate.refusal import NoCaseError
    from mmga.admin.validate.run import validate_ledger

    bundle = site.points.bundle
    ledger = LedgerCases(site.reading, DataFolder(site.settings.node.data_dir), bundle.hash)
    with site.reading.begin() as tx:
        reads = read_truths(tx)
    point = operating_point.current(site.settings).point
    try:
        truth = parse_truth(table.file.read(), name="the table") if table and table.filename else None
        with _ONE_AT_A_TIME:
            report = validate_ledger(truth, reads, ledger, bundle, point, identify=identify)
    except MmgaError as error:
        causes = error.causes if isinstance(error, NoCaseError) else []
        return page(request, "validation", status=422, error=str(error), causes=causes)
    named = ", with patients named" if identify else ""
    site.audit(me, "validated", detail=counted(report.validation.studies, "study", "studies") + named)
    if form == "json":
        headers = {"Content-Disposition": 'attachment; filename="validation.json"'}
        return Response(report.json, media_type="application/json", headers=headers)
    return HTMLResponse(report.html, headers={"Content-Security-Policy": f"{PAGE_POLICY}; frame-ancestors 'none'"})
