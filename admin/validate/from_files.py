"""Cases from files, which are analysed for the purpose."""

from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Self

from mmga.admin.analyze.batch import AnalysedStudy, analyse_each
from mmga.admin.analyze.identifiers import StudyIdentifiers
from mmga.admin.truth.matching import match_rows
from mmga.admin.truth.table import TruthTable
from mmga.admin.validate.cases import CaseSample, ValidationCase, traits_of
from mmga.admin.validate.pictures import draw_side
from mmga.admin.validate.volume_rows import with_volume_names
from mmga.common.terminal import progress, warn
from mmga.conf.schema import InferenceSettings
from mmga.inference.data.findings import SeriesNote, Side
from mmga.inference.dicom.tags import InputError
from mmga.inference.files.search import SearchResult
from mmga.scp.ledger.scores import Entry
from mmga.scp.ledger.study_scores import SideScore
from mmga.scp.ledger.tables import StudyState
from mmga.scp.policy.revision import StoredSideFinding
from mmga.weights.manifest import Bundle


@dataclass(frozen=True)
class _Kept:
    """Of a study's findings, what needs no pixels and can pass between processes."""

    sides: dict[Side, StoredSideFinding]
    series: tuple[SeriesNote, ...]
    error: str | None

    @classmethod
    def of(cls, analysed: AnalysedStudy) -> Self:
        sides = {side: StoredSideFinding.of(finding) for side, finding in analysed.findings.sides.items()}
        return cls(sides, analysed.findings.series, analysed.error)


def cases_from_files(table: TruthTable, found: SearchResult, bundle: Bundle, settings: InferenceSettings) -> CaseSample:
    """Analyse the studies that the table names, and return their cases. Their files must stay for the pictures."""
    studies = found.studies
    names = [StudyIdentifiers.of(study) for study in studies]
    entries = [
        Entry(index, study.headers.uid, names[index].accession, StudyState.REPORTED)
        for index, study in enumerate(studies)
    ]
    table = with_volume_names(table, found, {name.accession for name in names})
    matched, left_out = match_rows(table, entries, where="the input")
    wanted = [studies[entry.id] for entry in matched]
    with analyse_each(wanted, bundle, settings, finish=_Kept.of, on_crash=_Kept.of) as results, progress() as bars:
        tracked = bars.track(results, total=len(wanted), description="Analysing")
        kept = {entry.id: result for entry, result in zip(matched, tracked, strict=True)}

    cases = []
    for entry, row in matched.items():
        result = kept[entry.id]
        if result.error:
            warn(f"row {row.number}: {result.error}")
        name = names[entry.id]
        sides = {side: SideScore.of(stored.finding) for side, stored in result.sides.items()}
        series = [asdict(note) for note in result.series]
        case = ValidationCase(
            study_id=entry.id,
            truth=row,
            patient=(name.patient_id, name.issuer) if name.patient_id else entry.id,
            sides=sides,
            traits=traits_of(sides, series, scanner=f"{name.manufacturer} {name.model}", age_years=None),
            identifiers={"patient_id": name.patient_id, "accession": name.accession, "study_uid": entry.uid},
        )
        cases.append(case)

    read = lru_cache(maxsize=1)(lambda index: studies[index].read())

    def draw(case: ValidationCase, side: Side) -> bytes | None:
        try:
            return draw_side([read(case.study_id)], kept[case.study_id].sides[side])
        except (InputError, OSError):
            return None

    unlisted = len(studies) - len(matched)
    notes = [f"Studies in the input with no usable row, which were not analysed: {unlisted}."] if unlisted else []
    return CaseSample(cases, draw, left_out, notes)
