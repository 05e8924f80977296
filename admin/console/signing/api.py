"""The API for the queue and for signing. The pages call these same functions."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, Field, FiniteFloat
from sqlalchemy import select

from mmga.admin.console.follow_ups.plan_request import PlanRequest
from mmga.admin.console.signing.preview import SignaturePreview, preview
from mmga.admin.console.studies import images
from mmga.admin.console.studies.queue import QueuePage, QueueSearch, find_entries
from mmga.admin.console.studies.reads import record_read
from mmga.admin.console.studies.signing_state import (
    PointDetail,
    SignatureDetail,
    describe_point,
    describe_signature,
    marked_sides,
)
from mmga.admin.console.web.dependencies import Caller, PathNumber, RadiologistDep, ReaderDep, SiteDep, get_study
from mmga.admin.console.web.openapi import BEARER
from mmga.inference.data.findings import Side
from mmga.scp.ledger.console_tables import UserRow
from mmga.scp.ledger.database import Transaction
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.job import MarkedPoint
from mmga.scp.workflow import points, signing

router = APIRouter(prefix="/api", dependencies=[BEARER], tags=["Signing"])
_Uid = Annotated[str, Field(pattern=r"^[^\x00]*$")]
_Pixel = Annotated[FiniteFloat, Field(ge=0)]


class PointMark(BaseModel):
    series_uid: _Uid = Field(description="Of an axial series that the node holds")
    sop_instance_uid: _Uid = Field(description="The image in which the point lies")
    frame: int | None = Field(None, ge=1, le=2**31, description="From 1, in a multi-frame instance")
    x: _Pixel = Field(description="The column, where 0.5 is the centre of the first")
    y: _Pixel = Field(description="The row")


class SignatureRequest(BaseModel):
    report_id: int = Field(description="From the study's `signing`, as it was when the radiologist saw it")
    revision: int = Field(description="Likewise")
    actions: dict[Side, signing.Action] = Field({}, description="confirm or dismiss for each flag; add for a point")
    point_ids: dict[Side, int] = Field({}, description="The point of each side on which a lesion is added")
    plans: dict[Side, PlanRequest] = Field({}, description="For each signed lesion that has no plan yet")

    @property
    def decisions(self) -> signing.Decisions:
        return signing.Decisions(self.report_id, self.revision, self.actions, self.point_ids)


@router.get("/queue")
def list_queue(site: SiteDep, me: ReaderDep, search: Annotated[QueueSearch, Query()]) -> QueuePage:
    """A page of the studies that wait for a radiologist's decision."""
    site.audit_view(me, "queue listed")
    with site.reading.begin() as tx:
        return find_entries(tx, search)


@router.put("/studies/{study_id}/sides/{side}/point", status_code=202)
def mark_point(site: SiteDep, me: RadiologistDep, study_id: PathNumber, side: Side, mark: PointMark) -> PointDetail:
    """Have a worker outline and measure a lesion. The study's `signing` shows the result. For radiologists."""
    point = MarkedPoint(side, mark.sop_instance_uid, mark.frame, (mark.x, mark.y))
    with site.writing.begin() as tx:
        return describe_point(points.mark(tx, get_study(tx, study_id), mark.series_uid, point, actor=me.actor))


@router.delete("/studies/{study_id}/sides/{side}/point", status_code=204)
def discard_point(site: SiteDep, me: RadiologistDep, study_id: PathNumber, side: Side) -> None:
    """Discard your point on that side. For radiologists."""
    with site.writing.begin() as tx:
        points.discard(tx, get_study(tx, study_id), side, actor=me.actor)


@router.get("/studies/{study_id}/sides/{side}/point/image", response_class=Response)
def show_point(site: SiteDep, me: RadiologistDep, study_id: PathNumber, side: Side) -> Response:
    """The key image of your measured point, as PNG. For radiologists."""
    with site.reading.begin() as tx:
        study = images.study_to_show(tx, study_id)
        stored = marked_sides(tx, study, me.actor).get(side)
        if not stored:
            raise HTTPException(404, "you have no measured point on that side")
        _, key = images.image_count(tx, study, stored)
        files = images.source_files(tx, study, stored, DataFolder(site.settings.node.data_dir).study(study_id))
    site.audit_view(me, "viewed", study_id)
    return Response(images.draw(files, stored, key, boxes=True), media_type="image/png")


@router.post("/studies/{study_id}/signature/preview")
def preview_signature(
    site: SiteDep, me: RadiologistDep, study_id: PathNumber, wanted: SignatureRequest
) -> SignaturePreview:
    """What this signature would send, and where. It changes nothing. For radiologists."""
    with site.reading.begin() as tx:
        study = get_study(tx, study_id)
        sides = signing.sides_to_sign(tx, study, wanted.decisions, actor=me.actor)
        found = preview(tx, site, study, sides, name=_dicom_name(tx, me))
    site.audit_view(me, "viewed", study_id)
    return found


@router.post("/studies/{study_id}/signature", status_code=201)
def sign(site: SiteDep, me: RadiologistDep, study_id: PathNumber, wanted: SignatureRequest) -> SignatureDetail:
    """Sign the study, which makes and sends a new report. 409 if it has changed. For radiologists."""
    plans = {side: each.plan for side, each in wanted.plans.items()}
    with site.writing.begin() as tx:
        study = get_study(tx, study_id)
        seen = study.issued
        signature = signing.sign(tx, study, wanted.decisions, plans, actor=me.actor, name=_dicom_name(tx, me))
        assert seen, "a study that was signed has a report"
        for side, action in wanted.actions.items():  # Each decision is a read too, which calibration can use.
            record_read(tx, study, side, analysis_id=seen.analysis_id, agrees=action == "confirm", reader=me.actor)
        return describe_signature(signature)


def _dicom_name(tx: Transaction, me: Caller) -> str:
    """A full name is typed as "Family, Given". Without one, she signs under the name with which she logs in."""
    user = tx.scalar(select(UserRow).filter_by(name=me.name))
    if not (user and me.may_sign):
        raise HTTPException(403, "only a person can sign: log in as a radiologist")
    return "^".join(part.strip() for part in (user.full_name or user.name).split(",", 1))
