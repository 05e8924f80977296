"""Forget the studies whose images have been gone for ``timing.keep_details_days``."""

import shutil
from contextlib import suppress

from sqlalchemy import exists, select

from mmga.conf.settings import Settings
from mmga.scp.ledger.database import Ledger
from mmga.scp.ledger.signing_tables import FollowUpRow, FollowUpState
from mmga.scp.ledger.study_deletion import delete_studies
from mmga.scp.ledger.tables import (
    PENDING_STATES,
    UNSENT_STATES,
    DeliveryRow,
    EventRow,
    ReportRow,
    SeriesRow,
    StudyRow,
)
from mmga.scp.policy.timing import DAY_S
from mmga.scp.storage.data_dir import DataFolder

_STUDIES_A_STEP = 8
_IS_UNSENT = ReportRow.deliveries.any(DeliveryRow.state.in_(UNSENT_STATES))
_IS_STILL_NEEDED = (
    exists().where(FollowUpRow.study_id == StudyRow.id, FollowUpRow.state == FollowUpState.OPEN)
    | exists().where(EventRow.study_id == StudyRow.id, EventRow.alert)
    | StudyRow.state.in_(PENDING_STATES)
    | StudyRow.series.any(SeriesRow.instance_count > 0)
    | StudyRow.settled_at.is_not(None)
    | StudyRow.reports.any(_IS_UNSENT)
)
"""It has an open follow-up, an alert, work that is owed, or files that are still to be purged."""


def forget_old_studies(settings: Settings, ledger: Ledger) -> None:
    """Delete a few studies whose time is up, with any files that their purge spared. Errors are logged."""
    days = settings.timing.keep_details_days
    if days is None:
        return
    with ledger.begin_logging_errors("forget old studies") as tx:
        limit = tx.now - days * DAY_S
        is_old = (StudyRow.first_arrival_at <= limit) & (StudyRow.purged_at <= limit)  # The first has an index.
        studies = tx.scalars(select(StudyRow).where(is_old, ~_IS_STILL_NEEDED).limit(_STUDIES_A_STEP)).all()
        for study in studies:  # The files go first: after a crash the study is still due.
            with suppress(FileNotFoundError):
                shutil.rmtree(DataFolder(settings.node.data_dir).study(study.id))
        if studies:
            delete_studies(tx, studies)
            tx.record("studies forgotten", None, f"{len(studies)}, after {days:g} days")
