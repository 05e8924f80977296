"""The API for follow-ups. The pages call these same functions."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from mmga.admin.console.follow_ups import key_images, listing
from mmga.admin.console.follow_ups.listing import FollowUp, FollowUpFilter, FollowUpPage, FollowUpSearch
from mmga.admin.console.follow_ups.plan_request import PlanRequest
from mmga.admin.console.studies.api import csv_download
from mmga.admin.console.web.dependencies import PathNumber, RadiologistDep, RadiologistOrAdminDep, ReaderDep, SiteDep
from mmga.admin.console.web.openapi import BEARER
from mmga.inference.data.findings import Side
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.signing_tables import FollowUpRow
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import follow_ups

router = APIRouter(prefix="/api", dependencies=[BEARER], tags=["Follow-ups"])


class SeenVersion(BaseModel):
    version: int = Field(description="Of the follow-up, as the caller saw it")


class PlanChange(SeenVersion):
    plan: PlanRequest = Field(description="With `what`, `due_on`, `owner` and `note`")


@dataclass(frozen=True)
class FollowUpDetail:
    follow_up: FollowUp
    key_images: list[str]
    """The caption of each."""


@router.get("/follow-ups")
def list_follow_ups(site: SiteDep, me: ReaderDep, search: Annotated[FollowUpSearch, Query()]) -> FollowUpPage:
    """A page of follow-ups, the soonest first, each with the patient's later studies."""
    site.audit_view(me, "follow-ups listed")
    with site.reading.begin() as tx:
        return listing.find_follow_ups(tx, search)


@router.get("/follow-ups.csv", response_class=StreamingResponse)
def export_follow_ups(site: SiteDep, me: ReaderDep, show: FollowUpFilter = "open") -> Response:
    """One list of follow-ups, whole, as CSV."""
    site.audit(me, "follow-ups exported", detail=show)
    return csv_download(listing.follow_ups_csv(site.reading, show), f"mmga-follow-ups-{show}.csv")


@router.get("/follow-ups/{follow_up_id}")
def show_follow_up(site: SiteDep, me: ReaderDep, follow_up_id: PathNumber) -> FollowUpDetail:
    """A follow-up, and the captions of its key images."""
    with site.reading.begin() as tx:
        row = _get(tx, follow_up_id)
        (found,) = listing.describe_follow_ups(tx, [row])
        images = key_images.kept_images(row, DataFolder(site.settings.node.data_dir))
    site.audit_view(me, "viewed", row.study_id)
    return FollowUpDetail(found, [each.caption for each in images])


@router.get("/follow-ups/{follow_up_id}/images/{index}", response_class=Response)
def show_key_image(site: SiteDep, me: ReaderDep, follow_up_id: PathNumber, index: PathNumber) -> Response:
    """One key image as PNG, counted from 0. It is kept when the source images are deleted."""
    with site.reading.begin() as tx:
        row = _get(tx, follow_up_id)
        images = key_images.kept_images(row, DataFolder(site.settings.node.data_dir))
    if index >= len(images):
        raise HTTPException(404, f"the follow-up has no image {index}")
    site.audit_view(me, "viewed", row.study_id)
    return Response(key_images.as_png(images[index]), media_type="image/png")


@router.put("/follow-ups/{follow_up_id}/plan", status_code=204)
def change_plan(site: SiteDep, me: RadiologistDep, follow_up_id: PathNumber, change: PlanChange) -> None:
    """Replace the plan, which opens a closed follow-up again. Nothing is sent. For radiologists."""
    with site.writing.begin() as tx:
        row = _get(tx, follow_up_id)
        follow_ups.require_version(row, change.version)
        follow_ups.set_plan(tx, row.study, Side(row.side), change.plan.plan, actor=me.actor)


@router.post("/follow-ups/{follow_up_id}/done", status_code=204)
def mark_done(site: SiteDep, me: RadiologistOrAdminDep, follow_up_id: PathNumber, seen: SeenVersion) -> None:
    """Close an open follow-up. For radiologists and admins."""
    with site.writing.begin() as tx:
        row = _get(tx, follow_up_id)
        follow_ups.require_version(row, seen.version)
        follow_ups.mark_done(tx, row, actor=me.actor)


def _get(tx: Transaction, follow_up_id: int) -> FollowUpRow:
    row = tx.get(FollowUpRow, follow_up_id)
    if not row:
        raise HTTPException(404, f"there is no follow-up {follow_up_id}")
    return row
