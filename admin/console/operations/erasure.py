"""Erasing a patient, by a page and by the API. The Patient ID travels in a request's body, so no proxy logs it."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Request, Response
from pydantic import BaseModel, Field

from mmga.admin.console.web.dependencies import AdminDep, SiteDep
from mmga.admin.console.web.openapi import BEARER
from mmga.admin.console.web.rendering import page
from mmga.common.errors import MmgaError
from mmga.scp.operations.erase import Erasure, erase, preview_erasure

router = APIRouter()
_NOTHING = "the node holds nothing under this Patient ID. Case and leading zeros matter"


class ErasureRequest(BaseModel):
    patient_id: str = Field(description="The Patient ID, exactly as the console shows it")
    issuer: str | None = Field(None, description="Needed only if several issuers use this Patient ID")


@router.post("/api/erasures/preview", tags=["Erasure"], dependencies=[BEARER])
def preview(site: SiteDep, me: AdminDep, wanted: ErasureRequest) -> Erasure:
    """What an erasure would remove. It changes nothing. For admins."""
    site.audit_view(me, "studies listed")
    return preview_erasure(site.settings, wanted.patient_id, issuer=wanted.issuer)


@router.post("/api/erasures", tags=["Erasure"], dependencies=[BEARER])
def erase_patient(site: SiteDep, me: AdminDep, wanted: ErasureRequest) -> Erasure:
    """Remove a patient from the node, for good. The answer is 404 if nothing is held. For admins."""
    erased = erase(site.settings, wanted.patient_id, issuer=wanted.issuer, actor=me.actor, clock=site.writing.clock)
    if erased.is_empty:
        raise HTTPException(404, _NOTHING)
    return erased


@router.get("/erase", include_in_schema=False)
def erase_page(request: Request, me: AdminDep) -> Response:
    """Ask for the Patient ID."""
    return page(request, "erase", patient_id="", issuer="", erasure=None, is_erased=False)


@router.post("/erase", include_in_schema=False)
def erase_by_page(
    request: Request,
    site: SiteDep,
    me: AdminDep,
    patient_id: Annotated[str, Form()] = "",
    issuer: Annotated[str, Form()] = "",
    confirmed: Annotated[bool, Form()] = False,
) -> Response:
    """Show what is held of the patient or, once ``confirmed``, erase it."""
    wanted = ErasureRequest(patient_id=patient_id, issuer=issuer.strip() or None)
    show = partial(page, request, "erase", patient_id=patient_id, issuer=issuer)
    try:
        erasure = erase_patient(site, me, wanted) if confirmed else preview(site, me, wanted)
        if erasure.is_empty:
            raise MmgaError(_NOTHING)
    except MmgaError as error:
        return show(status=409, error=str(error), erasure=None, is_erased=False)
    return show(erasure=erasure, is_erased=confirmed)
