"""The API behind the viewer: a stack's geometry in one call, and its pixels slice by slice."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from sqlalchemy import select

from mmga.admin.console.studies import images, viewer
from mmga.admin.console.studies.signing_state import marked_sides
from mmga.admin.console.web.dependencies import PathNumber, ReaderDep, SiteDep
from mmga.admin.console.web.openapi import BEARER
from mmga.inference.data.findings import Side
from mmga.inference.data.study import Slice, UnreadableImageError
from mmga.inference.dicom.reader import read_studies
from mmga.scp.ledger.held_files import series_files
from mmga.scp.ledger.mapping import current_analysis, stored_sides
from mmga.scp.ledger.tables import InstanceRow, SeriesRow
from mmga.scp.storage.data_dir import DataFolder

router = APIRouter(prefix="/api", dependencies=[BEARER], tags=["Viewer"])
_UID = r"^[^\x00]*$"
_NOT_AXIAL = "the viewer opens only axial CT slices, and this series has none. View a reformat in your PACS"


@router.get("/studies/{study_id}/sides/{side}/stack")
def show_stack(
    site: SiteDep,
    me: ReaderDep,
    study_id: PathNumber,
    side: Side,
    series_uid: Annotated[str | None, Query(description="By default the series that gave the side's verdict")] = None,
    part: Annotated[int | None, Query(ge=0, description="Which stack of the series, from 0")] = None,
) -> viewer.ViewerStack:
    """A stack's slices with their positions, the place of the side's gland, and the lesions' boxes and outlines."""
    folder = DataFolder(site.settings.node.data_dir).study(study_id)
    with site.reading.begin() as tx:
        study = images.study_to_show(tx, study_id)
        analysis = current_analysis(tx, study)
        sides = stored_sides(analysis) if analysis else {}
        sides |= marked_sides(tx, study, me.actor)
        stored = sides.get(side)
        analysed_uid = stored.finding.series_uid if stored else None
        held = [row for row in study.series if row.instance_count and series_uid in (None, row.uid)]
        if not held:
            raise HTTPException(410, "the node does not hold these images")
        series = max(held, key=lambda row: (row.uid == analysed_uid, row.instance_count))
        names = series_files(tx, study_id, series.uid).values()
    stacks = images.stacks_in(tuple(folder / name for name in names))
    if not stacks:
        raise HTTPException(404, _NOT_AXIAL)
    if part is None:
        part = viewer.analysed_part(stacks, stored)
    if part >= len(stacks):
        raise HTTPException(404, "this series has no such stack of axial CT slices")
    site.audit_view(me, "viewed", study_id)
    stack = stacks[part]
    focus_mm, is_focus_found = viewer.focus_of(stack, stored)
    return viewer.ViewerStack(
        series_uid=series.uid,
        series_number=series.number,
        description=series.description,
        part=part,
        parts=len(stacks),
        slices=viewer.slices_of(stack),
        focus_mm=focus_mm,
        is_focus_found=is_focus_found and series.uid == analysed_uid,  # Another may have other coordinates.
        marks=viewer.marks_on(stack, sides),
    )


@router.get("/studies/{study_id}/pixels", response_class=Response)
def show_pixels(
    site: SiteDep,
    me: ReaderDep,
    study_id: PathNumber,
    series_uid: Annotated[str, Query(pattern=_UID, description="As in the stack")],
    sop_instance_uid: Annotated[str, Query(pattern=_UID, description="As in the stack's slice")],
    frame: Annotated[int | None, Query(description="From 1, in a multi-frame instance")] = None,
) -> Response:
    """One slice in HU, row by row, as little-endian 16-bit integers. 410 once it is deleted."""
    query = select(InstanceRow.file).filter_by(uid=sop_instance_uid).join(SeriesRow)
    with site.reading.begin() as tx:
        images.study_to_show(tx, study_id)
        name = tx.scalar(query.where(SeriesRow.study_id == study_id, SeriesRow.uid == series_uid))
    if not name:
        raise HTTPException(410, "the node does not hold this image")
    found = _frames_in(DataFolder(site.settings.node.data_dir).study(study_id) / name).get(frame)
    if not found:
        raise HTTPException(404, "the image has no such axial slice")
    site.audit_view(me, "viewed", study_id)
    try:
        return Response(viewer.as_int16(found.hu()), media_type="application/octet-stream")
    except UnreadableImageError as error:
        raise HTTPException(410, str(error)) from None


@lru_cache(maxsize=8)
def _frames_in(file: Path) -> dict[int | None, Slice]:
    """Cached for multi-frame files, whose headers are slow to read. It holds no pixels."""
    studies, _ = read_studies([file])
    return {each.image.frame: each for study in studies for stack in study.stacks for each in stack.slices}
