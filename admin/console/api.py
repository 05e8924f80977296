"""The API. The pages call these same functions, so both show, allow and audit the same."""

import io
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field
from sqlalchemy import select

from mmga.admin.console import exports, images
from mmga.admin.console.dependencies import LARGEST_NUMBER, Admin, Number, Reader, Site, SiteDep, get_study
from mmga.admin.console.detail import StudyDetail, describe
from mmga.admin.console.health import Load, Scanner, read_load, read_scanners
from mmga.admin.console.listing import Search, StudyPage, find_studies
from mmga.admin.console.operating_point import Preview, preview
from mmga.admin.console.reads import record_read
from mmga.conf.values import OperatingPoint
from mmga.inference.data.findings import Side
from mmga.scp.ledger.mapping import latest_analysis, stored_sides
from mmga.scp.ledger.tables import AnalysisRow, OperatingPointRow, ReportRow, StudyState
from mmga.scp.operations import actions
from mmga.scp.operations.check import Check, check_destination
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow.operating_point import InForce
from mmga.weights.manifest import Curve, Thresholds

BEARER = Depends(HTTPBearer(auto_error=False, description="From `mmga token add`."))
"""For the OpenAPI document. The guard does the checking."""
router = APIRouter(prefix="/api", dependencies=[BEARER])
_CHANGES_SHOWN = 20


class Said(BaseModel):
    analysis_id: int = Field(ge=0, le=LARGEST_NUMBER, description="The analysis whose verdict the reader saw")
    agrees: bool | None = Field(description="null withdraws the read")


class Wanted(BaseModel):
    point: OperatingPoint = Field(description="A, B, C or a number between 0 and 1")


class Trial(BaseModel):
    point: OperatingPoint | None = Field(None, description="A, B, C or a number. By default the one in force")
    prevalence: float | None = Field(None, gt=0, lt=1, description="By default console.prevalence")


@dataclass(frozen=True)
class Count:
    count: int


@dataclass(frozen=True)
class PointChange:
    point: str
    set_at: float
    actor: str
    ended_at: float | None
    ended_by: str | None
    on_these_weights: bool


@dataclass(frozen=True)
class Tuning:
    in_force: InForce
    thresholds: Thresholds
    curve: Curve | None
    history: list[PointChange]


@dataclass(frozen=True)
class Health:
    load: Load
    scanners: list[Scanner]


@router.get("/studies", tags=["Studies"])
def list_studies(site: SiteDep, me: Reader, search: Annotated[Search, Query()]) -> StudyPage:
    """A page of studies, the flagged first."""
    site.audit_view(me, "studies listed")
    with site.reading.begin() as tx:
        return find_studies(tx, search)


@router.get("/studies.csv", tags=["Studies"], response_class=StreamingResponse)
def export_studies(site: SiteDep, me: Reader, search: Annotated[Search, Query()]) -> Response:
    """Every study that matches, as CSV."""
    site.audit(me, "studies exported", detail="those of a search" if search.narrows else "all")
    return _csv(exports.studies_csv(site.reading, search), "mmga-studies.csv")


@router.get("/labels.csv", tags=["Studies"], response_class=StreamingResponse)
def export_labels(site: SiteDep, me: Reader) -> Response:
    """The radiologists' reads, as training labels."""
    site.audit(me, "labels exported")
    return _csv(exports.labels_csv(site.reading), "mmga-labels.csv")


@router.get("/studies/{study_id}", tags=["Studies"])
def show_study(site: SiteDep, me: Reader, study_id: Number) -> StudyDetail:
    """A study's series, findings, reads, reports, deliveries and history."""
    with site.reading.begin() as tx:
        found = describe(tx, get_study(tx, study_id))
    site.audit_view(me, "viewed", study_id)
    return found


@router.get("/studies/{study_id}/sides/{side}/images/{index}", tags=["Studies"], response_class=Response)
def show_image(
    site: SiteDep,
    me: Reader,
    study_id: Number,
    side: Side,
    index: Number,
    boxes: Annotated[bool, Query(description="false leaves out boxes and calipers")] = True,
    analysis_id: Annotated[int | None, Query(ge=0, le=LARGEST_NUMBER, description="By default the latest")] = None,
) -> Response:
    """One of a side's images as PNG, counted from 0 at the head. 410 once the images are deleted."""
    with site.reading.begin() as tx:
        if (study := get_study(tx, study_id)).state is StudyState.CORRECTED:
            raise HTTPException(410, "these images came again as another patient's")
        analysis = latest_analysis(tx, study) if analysis_id is None else tx.get(AnalysisRow, analysis_id)
        if not analysis or analysis.study_id != study_id:
            raise HTTPException(404, "the study has no such analysis")
        standing = stored_sides(analysis)[side]
        files = images.source_files(tx, study, standing, DataFolder(site.settings.node.data_dir).study(study_id))
    site.audit_view(me, "viewed", study_id)
    return Response(images.draw(files, standing, index, boxes=boxes), media_type="image/png")


@router.put("/studies/{study_id}/sides/{side}/read", tags=["Studies"], status_code=204)
def read_side(site: SiteDep, me: Reader, study_id: Number, side: Side, said: Said) -> None:
    """Agree or disagree with a side's verdict."""
    with site.writing.begin() as tx:
        study = get_study(tx, study_id)
        record_read(tx, study, side, analysis_id=said.analysis_id, agrees=said.agrees, reader=me.actor)


@router.get("/studies/{study_id}/reports/{report_id}/objects.zip", tags=["Studies"], response_class=Response)
def download_report(site: SiteDep, me: Reader, study_id: Number, report_id: Number) -> Response:
    """A report's DICOM objects, zipped."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path in _objects(site, study_id, report_id).items():
            archive.writestr(name, _content(path))
    site.audit(me, "downloaded", study_id, f"report {report_id}")
    return Response(buffer.getvalue(), media_type="application/zip", headers=_named(f"mmga-report-{report_id}.zip"))


@router.get("/studies/{study_id}/reports/{report_id}/objects/{name}", tags=["Studies"], response_class=Response)
def download_object(site: SiteDep, me: Reader, study_id: Number, report_id: Number, name: str) -> Response:
    """One DICOM object of a report."""
    if not (path := _objects(site, study_id, report_id).get(name)):
        raise HTTPException(404, "the report has no such object")
    site.audit(me, "downloaded", study_id, f"{name} of report {report_id}")
    return Response(_content(path), media_type="application/dicom", headers=_named(name))


@router.post("/studies/{study_id}/reanalyze", tags=["Studies"])
def reanalyze(site: SiteDep, me: Admin, study_id: Number) -> Count:
    """Analyse a study again, by today's operating point, weights and rules. For admins."""
    return Count(actions.analyse_again(site.settings, study_id=study_id, actor=me.actor, clock=site.writing.clock))


@router.post("/studies/{study_id}/resend", tags=["Studies"])
def resend(site: SiteDep, me: Admin, study_id: Number) -> Count:
    """Send a study's current report again. For admins."""
    return Count(actions.resend(site.settings, study_id=study_id, actor=me.actor, clock=site.writing.clock))


@router.get("/operating-point", tags=["Operating point"])
def show_point(site: SiteDep, me: Reader) -> Tuning:
    """The point in force, the bundle's thresholds and curve, and the latest changes."""
    bundle = site.points.bundle
    with site.reading.begin() as tx:
        rows = tx.scalars(select(OperatingPointRow).order_by(OperatingPointRow.id.desc()).limit(_CHANGES_SHOWN))
        history = [
            PointChange(row.point, row.set_at, row.actor, row.ended_at, row.ended_by, row.bundle_hash == bundle.hash)
            for row in rows
        ]
        return Tuning(site.points.in_force(tx), bundle.manifest.thresholds, bundle.manifest.curve, history)


@router.get("/operating-point/preview", tags=["Operating point"])
def preview_point(site: SiteDep, me: Reader, trial: Annotated[Trial, Query()]) -> Preview:
    """What a point would mean, and which recent studies would change. It changes nothing."""
    site.audit_view(me, "studies listed")
    with site.reading.begin() as tx:
        point = trial.point or site.points.in_force(tx).point
        return preview(tx, site.points.bundle, point, trial.prevalence or site.settings.console.prevalence)


@router.put("/operating-point", tags=["Operating point"])
def set_point(site: SiteDep, me: Admin, wanted: Wanted) -> InForce:
    """Set it, from the next analysis on. For admins."""
    with site.writing.begin() as tx:
        site.points.set(tx, wanted.point, actor=me.actor)
        return site.points.in_force(tx)


@router.post("/operating-point/undo", tags=["Operating point"])
def undo_point(site: SiteDep, me: Admin) -> InForce:
    """Take back the last change. For admins."""
    with site.writing.begin() as tx:
        site.points.undo(tx, actor=me.actor)
        return site.points.in_force(tx)


@router.get("/health", tags=["Health"])
def show_health(site: SiteDep, me: Reader) -> Health:
    """The queue, problems, disk and workers, and each scanner's verdicts by week."""
    return Health(read_load(site), read_scanners(site))


@router.post("/health/acknowledge", tags=["Health"])
def acknowledge(site: SiteDep, me: Admin) -> Count:
    """Clear the alerts, drop the deliveries that were given up, and forget silent senders. For admins."""
    return Count(actions.acknowledge(site.settings, actor=me.actor, clock=site.writing.clock))


@router.post("/health/resend", tags=["Health"])
def resend_given_up(site: SiteDep, me: Admin) -> Count:
    """Try again every delivery that was given up. For admins."""
    return Count(actions.resend(site.settings, actor=me.actor, clock=site.writing.clock))


@router.post("/destinations/{name:path}/test", tags=["Health"])
def try_destination(site: SiteDep, me: Admin, name: str) -> Check:
    """Try one of the config file's destinations as `mmga check` does, sending no result. For admins."""
    if not (
        destination := next(
            (destination for destination in site.settings.effective_destinations if destination.name == name), None
        )
    ):
        raise HTTPException(404, "there is no such destination")
    result = check_destination(destination, site.settings)
    site.audit(me, "destination tested", detail=f"{name}: {'ok' if result.ok else 'failed'}")
    return result


def _objects(site: Site, study_id: int, report_id: int) -> dict[str, Path]:
    with site.reading.begin() as tx:
        report = tx.get(ReportRow, report_id)
    if not report or report.study_id != study_id:
        raise HTTPException(404, "the study has no such report")
    if not report.folder:
        raise HTTPException(410, "the report's objects are no longer kept")
    return {
        name: DataFolder(site.settings.node.data_dir).study(study_id) / report.folder / name for name in report.files
    }


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise HTTPException(410, "the report's objects are no longer kept") from None


def _csv(lines: Iterator[str], name: str) -> Response:
    return StreamingResponse(lines, media_type="text/csv", headers=_named(name))


def _named(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
