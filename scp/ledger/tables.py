"""The ledger's tables. Times are seconds since 1970. A change here needs a migration in ``versions/``."""

import enum
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, Enum, ForeignKey, Index, Integer, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, composite, mapped_column, relationship

from mmga.common.patient import Patient
from mmga.scp.policy.report_variant import ReportVariant

_ID = BigInteger().with_variant(Integer, "sqlite")
_MAYBE_JSON = JSON(none_as_null=True)


class StudyState(enum.StrEnum):
    WAITING = "waiting"
    """For its analysis."""
    ANALYSED = "analysed"
    """Its report is a draft, held back in case more images come."""
    REPORTED = "reported"
    SKIPPED = "skipped"
    FAILED = "failed"
    """Some or all of its series were set aside."""
    CORRECTED = "corrected"
    """Its images are another patient's: see :mod:`mmga.scp.policy.identity`. Any that still come are only held."""


PENDING_STATES = (StudyState.WAITING, StudyState.ANALYSED)


class ReportState(enum.StrEnum):
    DRAFT = "draft"
    CURRENT = "current"
    REPLACED = "replaced"
    MISFILED = "misfiled"
    """It bears a patient or an accession number that was corrected since."""


class DeliveryState(enum.StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    """Given up, until an admin resends or acknowledges it."""


UNSENT_STATES = (DeliveryState.PENDING, DeliveryState.EXPIRED)
"""The states of a delivery that has not arrived, and may still be sent."""


class BackfillClaimState(enum.StrEnum):
    FETCHING = "fetching"
    """A series is on its way, so the study is not analysed yet."""
    ANALYSING = "analysing"
    """Another series may be needed, so its draft is not issued yet."""
    DONE = "done"
    FAILED = "failed"
    """The next backfill tries it again."""
    LIVE = "live"
    """Its images came by the live route since."""


OPEN_CLAIM_STATES = (BackfillClaimState.FETCHING, BackfillClaimState.ANALYSING)
"""The states of a claim whose backfill is still at work on the study."""
UNSKIPPED_VERDICTS = ("flagged", "not_flagged", "not_assessed")


class Row(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: _ID,
        str: Text,
        float: Double,
        enum.StrEnum: Enum(enum.StrEnum, native_enum=False, length=32, values_callable=lambda kind: [*map(str, kind)]),
        list[str]: JSON,
        list[float]: JSON(none_as_null=True),
        dict[str, Any]: JSON,
        list[dict[str, Any]]: JSON,
    }

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class StudyRow(Row):
    """One patient's images under one Study Instance UID."""

    __tablename__ = "studies"
    __table_args__ = (
        Index(None, "state", "due_at"),
        Index(None, "flagged", "first_arrival_at"),
        Index(None, "verdict", "first_arrival_at"),
        # No index starts with backfill: SQLite would take it for selective, and walk every study to find the queue.
        Index("ix_studies_flagged_backfill", "flagged", "backfill", "first_arrival_at"),
        Index("ix_studies_verdict_backfill", "verdict", "backfill", "first_arrival_at"),
    )

    uid: Mapped[str] = mapped_column(index=True)
    patient: Mapped[Patient] = composite(
        mapped_column("patient_id", Text, index=True),
        mapped_column("issuer", Text),
        mapped_column("name_key", Text, index=True),
    )
    patient_name: Mapped[str]
    accession: Mapped[str] = mapped_column(index=True)
    study_date: Mapped[str] = mapped_column(index=True)
    birth_date: Mapped[str] = mapped_column(default="")
    sender: Mapped[str]
    manufacturer: Mapped[str] = mapped_column(default="")
    model: Mapped[str] = mapped_column(default="")
    station: Mapped[str] = mapped_column(default="")
    verdict: Mapped[str | None]
    """Of its current report or, until there is one, of its analysis. None before that, and once it is corrected."""
    score: Mapped[float | None]
    flagged: Mapped[bool] = mapped_column(default=False)
    """Repeats the verdict, so that one index gives the flagged first and then the newest."""
    rerun: Mapped[bool] = mapped_column(default=False)
    """Someone asked for the analysis that is owed."""
    backfill: Mapped[bool] = mapped_column(default=False)
    """It is an old study that a backfill fetched: it waits behind live ones, and is sent only where that asked."""
    reissue: Mapped[bool] = mapped_column(default=False)
    """A new report is owed whatever the verdicts: a backfill's did not go where one is now wanted, or one that was
    sent under another patient must be replaced.
    """
    corrects_id: Mapped[int | None] = mapped_column(ForeignKey("studies.id"), index=True)
    corrected_away: Mapped[bool] = mapped_column(default=False)
    """Its patient details return only on an admin's word."""
    former_accessions: Mapped[list[str]] = mapped_column(default=list)
    """The accession numbers that were corrected away, which return only on an admin's word."""
    stray_due_at: Mapped[float | None] = mapped_column(index=True)
    """When to alert the admin to images whose details changed nothing, unless the rest of them has come."""
    state: Mapped[StudyState]
    revision: Mapped[int] = mapped_column(default=0)
    """Rises whenever images arrive, which makes an analysis that was under way stale."""
    released: Mapped[bool] = mapped_column(default=False)
    """Every association that brought its images has ended, the last one cleanly."""
    overtaken: Mapped[bool] = mapped_column(default=False)
    """Images arrived during its last analysis."""
    failures: Mapped[int] = mapped_column(default=0)
    first_arrival_at: Mapped[float] = mapped_column(index=True)
    quiet_since: Mapped[float]
    """Its last image, or the node's start if that is later: while the node was down, no image could arrive."""
    owed_since: Mapped[float | None]
    due_at: Mapped[float | None]
    """When it is to be analysed, or its draft issued."""
    settled_at: Mapped[float | None] = mapped_column(index=True)
    """Since when its files are merely kept. None while anything is owed, and once they are gone."""
    purged_at: Mapped[float | None]

    corrects: Mapped["StudyRow | None"] = relationship(remote_side="StudyRow.id")
    claim: Mapped["BackfillClaimRow | None"] = relationship(
        primaryjoin="foreign(StudyRow.uid) == BackfillClaimRow.uid", viewonly=True
    )
    series: Mapped[list["SeriesRow"]] = relationship(back_populates="study", order_by="SeriesRow.id")
    reports: Mapped[list["ReportRow"]] = relationship(
        back_populates="study", order_by="ReportRow.id", cascade="all, delete-orphan"
    )

    def set_verdict(self, verdict: str | None, score: float | None = None) -> None:
        """Set the verdict and the score, and keep ``flagged`` in step."""
        self.verdict = verdict
        self.score = score
        self.flagged = verdict == "flagged"

    @property
    def has_images(self) -> bool:
        """Whether any of its images is held."""
        return any(series.instance_count for series in self.series)

    @property
    def issued(self) -> "ReportRow | None":
        """The latest report that is no draft."""
        return next((report for report in reversed(self.reports) if report.state is not ReportState.DRAFT), None)

    @property
    def draft(self) -> "ReportRow | None":
        return next((report for report in self.reports if report.state is ReportState.DRAFT), None)

    @property
    def published(self) -> "ReportRow | None":
        """The latest report of which any part may have reached a destination, under this identity or an earlier."""
        return next((report for report in self.all_reports if report.may_have_left), None)

    @property
    def lineage(self) -> list["StudyRow"]:
        """This study, and those that it corrects."""
        return [self, *self.corrects.lineage] if self.corrects else [self]

    @property
    def all_reports(self) -> list["ReportRow"]:
        """Its reports under this identity and earlier ones, the newest first, without drafts."""
        reports = [report for study in self.lineage for report in study.reports]
        issued = (report for report in reports if report.state is not ReportState.DRAFT)
        return sorted(issued, key=lambda report: report.id, reverse=True)


class BackfillClaimRow(Row):
    """A Study Instance UID that a backfill has taken on: see :mod:`mmga.scp.workflow.backfill_claims`."""

    __tablename__ = "marks"

    uid: Mapped[str] = mapped_column(unique=True)
    state: Mapped[BackfillClaimState] = mapped_column(index=True)
    updated_at: Mapped[float]
    send_to: Mapped[list[str]]
    """The destinations that were asked for."""
    senders: Mapped[list[str]]
    """The archive's AE titles. What they send of this study is not live, and ``*`` is any title for a day."""
    awaited: Mapped[list[str]]
    """The series whose C-MOVE has not been seen to end."""
    fetched: Mapped[list[str]]
    """The series that have come whole."""
    note: Mapped[str]
    """Why it failed, or why nothing was fetched."""


class SeriesRow(Row):
    __tablename__ = "series"
    __table_args__ = (UniqueConstraint("study_id", "uid"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    uid: Mapped[str] = mapped_column(index=True)
    accession: Mapped[str]
    """The one that holds for it."""
    accessions: Mapped[list[str]] = mapped_column(default=list)
    """All under which any of its images came, in the order of their first arrival. None is blank."""
    description: Mapped[str] = mapped_column(default="")
    number: Mapped[str] = mapped_column(default="")
    senders: Mapped[list[str]] = mapped_column(default=list)
    instance_count: Mapped[int] = mapped_column(default=0)
    """Of those on disk: 0 after a purge."""
    purged_count: Mapped[int] = mapped_column(default=0)
    """The most that a purge has deleted."""
    failures: Mapped[int] = mapped_column(default=0)
    set_aside: Mapped[str | None]
    """Why it is left out of the analysis."""

    study: Mapped[StudyRow] = relationship(back_populates="series")

    @property
    def image_count(self) -> int:
        """How many images it is known to have, held or purged."""
        return max(self.instance_count, self.purged_count)

    @property
    def is_remnant(self) -> bool:
        """Whether fewer of its images are held than a purge deleted."""
        return self.instance_count < self.purged_count


class InstanceRow(Row):
    """A file in its study's folder. The row goes when the file does."""

    __tablename__ = "instances"
    __table_args__ = (UniqueConstraint("series_id", "uid"),)

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"))
    uid: Mapped[str]
    file: Mapped[str]
    accessions: Mapped[list[str]] = mapped_column(default=list)
    """All under which it came. None is blank."""
    came_live: Mapped[bool] = mapped_column(default=False)
    """Silent mode was off when it last came."""

    series: Mapped[SeriesRow] = relationship()


class AnalysisRow(Row):
    __tablename__ = "analyses"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    finished_at: Mapped[float]
    seconds: Mapped[float]
    verdict: Mapped[str]
    version: Mapped[str]
    bundle_hash: Mapped[str]
    operating_point: Mapped[str]
    threshold: Mapped[float]
    reason: Mapped[str | None]
    """Why the study was skipped or not assessed."""
    series: Mapped[list[dict[str, Any]]] = mapped_column(default=list)
    """Each a :class:`mmga.inference.data.findings.SeriesNote`."""
    assumptions: Mapped[list[str]] = mapped_column(default=list)

    sides: Mapped[list["SideRow"]] = relationship(lazy="selectin")


class SideRow(Row):
    """What holds for one gland after an analysis: see :class:`mmga.scp.policy.revision.StoredSideFinding`."""

    __tablename__ = "sides"
    __table_args__ = (UniqueConstraint("analysis_id", "side"),)

    analysis_id: Mapped[int] = mapped_column(ForeignKey("analyses.id"))
    side: Mapped[str]
    verdict: Mapped[str]
    reason: Mapped[str | None]
    score: Mapped[float | None]
    series_uid: Mapped[str | None]
    kernel: Mapped[str]
    seen_whole: Mapped[bool]
    sop_instance_uid: Mapped[str | None]
    frame: Mapped[int | None]
    box_px: Mapped[list[float] | None]
    centre_mm: Mapped[list[float] | None]
    long_axis_mm: Mapped[float | None]
    gland_ml: Mapped[float | None]
    opinions: Mapped[dict[str, Any]] = mapped_column(default=dict)
    evidence: Mapped[dict[str, Any] | None] = mapped_column(_MAYBE_JSON)
    slices: Mapped[list[dict[str, Any]]] = mapped_column(default=list)
    measurement: Mapped[dict[str, Any] | None] = mapped_column(_MAYBE_JSON)
    unmeasured: Mapped[str | None]
    contrast: Mapped[str | None]
    suggestion: Mapped[dict[str, Any] | None] = mapped_column(_MAYBE_JSON)
    change: Mapped[dict[str, Any] | None] = mapped_column(_MAYBE_JSON)
    seen_share: Mapped[float | None]
    orientation_conflict: Mapped[str | None]
    report_sentence: Mapped[str | None]
    at_least_mm: Mapped[float | None]
    thickening: Mapped[bool] = mapped_column(default=False)
    outline: Mapped[list[dict[str, Any]]] = mapped_column(default=list)
    second: Mapped[dict[str, Any] | None] = mapped_column(_MAYBE_JSON)
    decision: Mapped[str | None]
    scored_by: Mapped[str | None]
    """The hash of the bundle that scored a side which was carried over. None for one that its analysis scored."""


class ReportRow(Row):
    """Result objects, built once so that every try sends the same UIDs."""

    __tablename__ = "reports"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    analysis_id: Mapped[int] = mapped_column(ForeignKey("analyses.id"), index=True)
    state: Mapped[ReportState]
    folder: Mapped[str | None]
    """Within the study's folder. None once purged."""
    files: Mapped[list[str]]
    """In the order of sending."""
    citation: Mapped[dict[str, Any]]
    """How a later report cites this one."""
    replaces_id: Mapped[int | None] = mapped_column(ForeignKey("reports.id"), index=True)
    """Without the index, dropping a draft would search every report for one that replaces it."""
    issued_at: Mapped[float | None]
    sentences: Mapped[list[str]] = mapped_column(default=list)
    """The impression, what it corrects, and the notice. They name no patient."""
    editions: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """By destination, each :class:`ReportVariant` other than that of the columns above."""
    kinds: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """Of the files of every variant: "sr", "sc", "gsps", "kos" or "seg"."""
    details: Mapped[dict[str, Any] | None] = mapped_column(_MAYBE_JSON)
    """The name, issuer and accession number that it bears, by DICOM keyword. None where they are its study's."""
    signature_id: Mapped[int | None]
    """The signature that held when it was made."""
    verified: Mapped[bool] = mapped_column(default=False)
    """It says just what was signed."""

    study: Mapped[StudyRow] = relationship(back_populates="reports")
    analysis: Mapped[AnalysisRow] = relationship()
    deliveries: Mapped[list["DeliveryRow"]] = relationship(back_populates="report", cascade="all, delete-orphan")

    @property
    def may_have_left(self) -> bool:
        """Whether any part of it may have reached a destination."""
        return any(delivery.sends for delivery in self.deliveries)

    def variant(self, destination: str) -> ReportVariant:
        """The report as the destination of this name gets it."""
        other = self.editions.get(destination)
        if other:
            return ReportVariant(**other)
        return ReportVariant(self.files, self.citation, self.sentences, self.replaces_id)


class DeliveryRow(Row):
    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "state", "destination", "due_at"),)

    report_id: Mapped[int] = mapped_column(ForeignKey("reports.id"), index=True)
    destination: Mapped[str]
    state: Mapped[DeliveryState]
    owed_since: Mapped[float]
    due_at: Mapped[float]
    failures: Mapped[int] = mapped_column(default=0)
    sends: Mapped[int] = mapped_column(default=0)
    """Tries in which an object may have left, the one under way included."""
    stored: Mapped[list[str]] = mapped_column(default=list)
    """The files that the destination has acknowledged."""
    error: Mapped[str | None]
    plain_uid: Mapped[str | None]
    """Of the Comprehensive SR that it took in place of the 3D one."""
    commitment_root: Mapped[str | None] = mapped_column(index=True)
    """Of the Transaction UIDs under which storage commitment is asked."""
    retracts: Mapped[dict[str, Any] | None] = mapped_column(_MAYBE_JSON)
    """It takes its report back from the patient and order that these DICOM attributes name."""
    receiver: Mapped[str | None]
    """Where an HL7 message went, by which its destination is known under another name."""

    report: Mapped[ReportRow] = relationship(back_populates="deliveries")


class StateCountRow(Row):
    """How many studies, or deliveries to one destination, are in a state.

    Triggers keep it, from ``versions/v6_tallies.py``. A migration that rebuilds a table on SQLite must make them again.
    """

    __tablename__ = "tallies"
    __table_args__ = (UniqueConstraint("destination", "state"),)

    destination: Mapped[str]
    """Blank for studies."""
    state: Mapped[str]
    count: Mapped[int]


class EventRow(Row):
    """The audit trail. It names studies by number, and holds no patient data."""

    __tablename__ = "events"

    at: Mapped[float]
    actor: Mapped[str]
    action: Mapped[str] = mapped_column(index=True)
    study_id: Mapped[int | None] = mapped_column(ForeignKey("studies.id"), index=True)
    detail: Mapped[str]
    alert: Mapped[bool] = mapped_column(index=True)
    """An admin has yet to acknowledge it."""

    study: Mapped[StudyRow | None] = relationship()


class NodeStartRow(Row):
    """The settings with which a node started. They hold while it runs, even if the config file is edited."""

    __tablename__ = "node_starts"

    at: Mapped[float]
    silent: Mapped[bool]
    configured_point: Mapped[str | None]
    """The config file's operating point. None only in a row that the migration made without one."""


class SenderRow(Row):
    __tablename__ = "senders"

    ae_title: Mapped[str] = mapped_column(unique=True)
    last_arrival_at: Mapped[float]


class OperatingPointRow(Row):
    """A point that someone set: see :mod:`mmga.scp.workflow.operating_point`."""

    __tablename__ = "operating_points"

    set_at: Mapped[float]
    actor: Mapped[str]
    point: Mapped[str]
    configured: Mapped[str]
    """The config file's at the time."""
    bundle_hash: Mapped[str]
    ended_at: Mapped[float | None]
    ended_by: Mapped[str | None]
