"""The API for studies. The pages call these same functions, so both show, allow and audit the same."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from mmga.admin.console.studies import exports, images
from mmga.admin.console.studies.detail import StudyDetail, describe
from mmga.admin.console.studies.listing import StudyPage, StudySearch, find_studies
from mmga.admin.console.studies.reads import record_read
from mmga.admin.console.web.dependencies import (
    LARGEST_NUMBER,
    AdminDep,
    PathNumber,
    ReaderDep,
    Site,
    SiteDep,
    get_study,
)
from mmga.admin.console.web.openapi import BEARER, CountResponse
from mmga.inference.data.findings import Side
from mmga.scp.ledger.mapping import current_analysis, stored_sides
from mmga.scp.ledger.tables import AnalysisRow, ReportRow
from mmga.scp.operations import actions
from mmga.scp.storage.data_dir import DataFolder

router = APIRouter(prefix="/api", dependencies=[BEARER])


class ReadRequest(BaseModel):
    analysis_id: int = Field(ge=0, le=LARGEST_NUMBER, description="The analysis whose verdict the reader saw")
    agrees: bool | None = Field(description="null withdraws the read")


class ConfirmRequest(BaseModel):
    accession: str | None = Field(None, description="The number that is right. null confirms the patient details")


@router.get("/studies", tags=["Studies"])
def list_studies(site: SiteDep, me: ReaderDep, search: Annotated[StudySearch, Query()]) -> StudyPage:
    """A page of studies, the flagged first."""
    site.audit_view(me, "studies listed")
    with site.reading.begin() as tx:
        return find_studies(tx, search)


@router.get("/studies.csv", tags=["Studies"], response_class=StreamingResponse)
def export_studies(site: SiteDep, me: ReaderDep, search: Annotated[StudySearch, Query()]) -> Response:
    """Every study that matches, as CSV."""
    site.audit(me, "studies exported", detail="those of a search" if search.narrows else "all")
    return csv_download(exports.studies_csv(site.reading, search), "mmga-studies.csv")


@router.get("/labels.csv", tags=["Studies"], response_class=StreamingResponse)
def export_labels(site: SiteDep, me: ReaderDep) -> Response:
    """The radiologists' reads, as training labels."""
    site.audit(me, "labels exported")
    return csv_download(exports.labels_csv(site.reading), "mmga-labels.csv")


@router.get("/studies/{study_id}", tags=["Studies"])
def show_study(site: SiteDep, me: ReaderDep, study_id: PathNumber) -> StudyDetail:
    """A study's series, findings, reads, reports, deliveries and history."""
    with site.reading.begin() as tx:
        found = describe(tx, get_study(tx, study_id), me.actor)
    site.audit_view(me, "viewed", study_id)
    return found


@router.get("/studies/{study_id}/sides/{side}/images/{index}", tags=["Studies"], response_class=Response)
def show_image(
    site: SiteDep,
    me: ReaderDep,
    study_id: PathNumber,
    side: Side,
    index: PathNumber,
    boxes: Annotated[bool, Query(description="false leaves out boxes and calipers")] = True,
    analysis_id: Annotated[int | None, Query(ge=0, le=LARGEST_NUMBER, description="By default the current one")] = None,
) -> Response:
    """One of a side's images as PNG, counted from 0 at the head. 410 once the images are deleted."""
    with site.reading.begin() as tx:
        study = images.study_to_show(tx, study_id)
        analysis = current_analysis(tx, study) if analysis_id is None else tx.get(AnalysisRow, analysis_id)
        if not analysis or analysis.study_id != study_id:
            raise HTTPException(404, "the study has no such analysis")
        stored = stored_sides(analysis)[side]
        folder = DataFolder(site.settings.node.data_dir).study(study_id)
        files = images.source_files(tx, study, stored, folder)
    site.audit_view(me, "viewed", study_id)
    return Response(images.draw(files, stored, index, boxes=boxes), media_type="image/png")


@router.put("/studies/{study_id}/sides/{side}/read", tags=["Studies"], status_code=204)
def read_side(site: SiteDep, me: ReaderDep, study_id: PathNumber, side: Side, read: ReadRequest) -> None:
    """Agree or disagree with a side's verdict. For users: a token gets a 403."""
    if not me.session:
        raise HTTPException(403, "a token cannot give a read, since a read is a person's judgement: log in as a user")
    with site.writing.begin() as tx:
        study = get_study(tx, study_id)
        record_read(tx, study, side, analysis_id=read.analysis_id, agrees=read.agrees, reader=me.actor)


@router.get("/studies/{study_id}/reports/{report_id}/objects.zip", tags=["Studies"], response_class=Response)
def download_report(site: SiteDep, me: ReaderDep, study_id: PathNumber, report_id: PathNumber) -> Response:
    """A report's DICOM objects, zipped."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path in _objects(site, study_id, report_id).items():
            archive.writestr(name, _content(path))
    site.audit(me, "downloaded", study_id, f"report {report_id}")
    return Response(buffer.getvalue(), media_type="application/zip", headers=_named(f"mmga-report-{report_id}.zip"))


@router.get("/studies/{study_id}/reports/{report_id}/objects/{name}", tags=["Studies"], response_class=Response)
def download_object(site: SiteDep, me: ReaderDep, study_id: PathNumber, report_id: PathNumber, name: str) -> Response:
    """One DICOM object of a report."""
    path = _objects(site, study_id, report_id).get(name)
    if not path:
        raise HTTPException(404, "the report has no such object")
    site.audit(me, "downloaded", study_id, f"{name} of report {report_id}")
    return Response(_content(path), media_type="application/dicom", headers=_named(name))


@router.post("/studies/{study_id}/reanalyze", tags=["Studies"])
def reanalyze(site: SiteDep, me: AdminDep, study_id: PathNumber) -> CountResponse:
    """Analyse a study again, by today's operating point, weights and rules. For admins."""
    return CountResponse(
        actions.analyse_again(site.settings, study_id=study_id, actor=me.actor, clock=site.writing.clock)
    )


@router.post("/studies/{study_id}/resend", tags=["Studies"])
def resend(site: SiteDep, me: AdminDep, study_id: PathNumber) -> CountResponse:
    """Send a study's current report again. For admins."""
    return CountResponse(actions.resend(site.settings, study_id=study_id, actor=me.actor, clock=site.writing.clock))


@router.post("/studies/{study_id}/confirm-details", tags=["Studies"], status_code=204)
def confirm_details(site: SiteDep, me: AdminDep, study_id: PathNumber, details: ConfirmRequest) -> None:
    """Say that a study's patient details, or an accession number that it came with, are right. For admins.

    What was reported of its images under other details is corrected.
    """
    clock = site.writing.clock
    actions.confirm_details(site.settings, study_id, accession=details.accession, actor=me.actor, clock=clock)


def _objects(site: Site, study_id: int, report_id: int) -> dict[str, Path]:
    with site.reading.begin() as tx:
        report = tx.get(ReportRow, report_id)
    if not report or report.study_id != study_id:
        raise HTTPException(404, "the study has no such report")
    if not report.folder:
        raise HTTPException(410, "the report's objects are no longer kept")
    folder = DataFolder(site.settings.node.data_dir).study(study_id) / report.folder
    return {name: folder / name for name in report.files}


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise HTTPException(410, "the report's objects are no longer kept") from None


def csv_download(lines: Iterator[str], name: str) -> Response:
    """Return a response that a browser saves as the file ``name``."""
    return StreamingResponse(lines, media_type="text/csv", headers=_named(name))


def _named(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
