"""What the node has of a listed study, and which of the source's series it still needs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from mmga.conf.settings import Settings
from mmga.inference.dicom.syntaxes import SOP_CLASSES
from mmga.scp.backfill.archive import Archive, Match, whole_number
from mmga.scp.backfill.series_selection import judge, sample_images
from mmga.scp.backfill.study_query import StudyMatch
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.erased_studies import was_erased
from mmga.scp.ledger.tables import OPEN_CLAIM_STATES, EventRow, StudyRow
from mmga.scp.net.errors import PeerError, PeerUnreachableError
from mmga.scp.workflow import backfill_claims, corrections


@dataclass(frozen=True)
class Holding:
    """What the ledger says of one Study Instance UID."""

    images: Mapping[str, int]
    """How many came of each series, by its UID, whether they are still held or not."""
    closed_series: frozenset[str]
    """Those of which no more is wanted: too long, or purged by a release that did not count them."""
    is_reported: bool
    is_off_limits: bool
    """It was erased, a backfill reported it, or silent mode withheld its report and is now off."""
    is_arriving: bool

    @property
    def total(self) -> int:
        return sum(self.images.values())


@dataclass(frozen=True)
class LackingSeries:
    """A series of which the source has more CT images than came."""

    uid: str
    count: int
    is_surely_short: bool
    """False if the source does not give SOP classes: then what the node lacks may be only what it discards."""
    rank: tuple[float, ...]


def holding_of(tx: Transaction, study_uid: str, settings: Settings) -> Holding:
    """What the node has, or had, of a study. What a backfill fetched and did not report does not count."""
    studies = corrections.studies_with_uid(tx, study_uid)
    images: dict[str, int] = {}
    closed = set()
    for study in studies:
        for series in () if study.backfill else study.series:
            images[series.uid] = max(images.get(series.uid, 0), series.image_count)
            is_uncounted = study.purged_at is not None and not series.image_count
            if is_uncounted or series.image_count > settings.limits.series_instances:
                closed.add(series.uid)
    claim = backfill_claims.find(tx, study_uid)
    is_backfilled = any(study.backfill and study.issued for study in studies)
    stays_unsent = not settings.node.silent and any(_is_withheld(tx, study) for study in studies)
    has_new_images = any(0 <= tx.now - study.quiet_since < settings.timing.wait_s for study in studies)
    return Holding(
        images,
        frozenset(closed),
        is_reported=any(study.issued or study.draft for study in studies),
        is_off_limits=is_backfilled or stays_unsent or was_erased(tx, study_uid),
        is_arriving=has_new_images or bool(claim and claim.state in OPEN_CLAIM_STATES),
    )


def _is_withheld(tx: Transaction, study: StudyRow) -> bool:
    """Its latest report was made in silent mode, and nobody has asked to send it."""
    report = study.issued
    if not report or report.deliveries:
        return False
    actions = select(EventRow.action).where(
        EventRow.study_id == study.id, EventRow.action.in_(("reported", "withheld"))
    )
    return tx.scalar(actions.order_by(EventRow.id.desc()).limit(1)) == "withheld"


def lacking_series(
    archive: Archive, study: StudyMatch, ct_series: Sequence[Match], holding: Holding
) -> list[LackingSeries]:
    """The series to fetch, the best first. Raises :class:`PeerUnreachableError` if the source is down.

    Until a study has a report, that is every series of CT images. After that, a series that never came is fetched
    only if it may be an axial stack, since many sites route no others.
    """
    lacking = []
    for series in ct_series:
        uid = series["SeriesInstanceUID"]
        held = holding.images.get(uid, 0)
        count = whole_number(series["NumberOfSeriesRelatedInstances"]) or None
        if uid in holding.closed_series or (count and held >= count):
            continue
        sample = sample_images(archive, study, series)
        axial = judge(series, sample)
        if holding.is_reported and not (held or axial):
            continue
        if sample and not any(map(_may_be_kept, sample)):
            continue
        images = _all_images(archive, study, uid) if held or not count else []
        is_exact = bool(images) and len(images) >= (count or 0)  # Or the source capped its reply.
        count = sum(map(_may_be_kept, images)) if is_exact else count or 1
        gives_classes = bool(sample) and all(image["SOPClassUID"] for image in sample)
        if count > held:
            rank = axial.rank if axial else (math.inf,)
            lacking.append(LackingSeries(uid, count, gives_classes and (is_exact or not held), rank))
    return sorted(lacking, key=lambda series: (series.rank, series.uid))


def _all_images(archive: Archive, study: StudyMatch, series_uid: str) -> list[Match]:
    """A CT series may also hold objects that the node discards. Empty if the source will not list them all."""
    keys = {"StudyInstanceUID": study.uid, "SeriesInstanceUID": series_uid}
    try:
        matches, is_cut = archive.find("IMAGE", keys, ("SOPInstanceUID", "SOPClassUID"))
    except PeerUnreachableError:
        raise
    except PeerError:
        return []
    return [] if is_cut else matches


def _may_be_kept(image: Match) -> bool:
    return image["SOPClassUID"] in (*SOP_CLASSES, "")
