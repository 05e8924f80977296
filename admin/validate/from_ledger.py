"""Cases from the studies that the node has scored."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from mmga.admin.truth.matching import match_rows
from mmga.admin.truth.table import TruthRow, TruthTable
from mmga.admin.truth.weighting import weigh_reads
from mmga.admin.validate.cases import CaseSample, ValidationCase, traits_of
from mmga.admin.validate.pictures import draw_side
from mmga.inference.data.findings import Side
from mmga.inference.dicom.demographics import age_years
from mmga.inference.dicom.reader import read_studies
from mmga.scp.ledger.database import Ledger
from mmga.scp.ledger.held_files import side_files
from mmga.scp.ledger.mapping import latest_analysis, stored_sides
from mmga.scp.ledger.scores import Entry, list_studies
from mmga.scp.ledger.study_scores import StudyScores, current_scores
from mmga.scp.ledger.tables import StudyRow
from mmga.scp.storage.data_dir import DataFolder


class TruthOfReads(Protocol):
    """By study: whether the reads say that it has a lesion, on which sides, and whether its first reader saw a flag."""

    @property
    def abnormal(self) -> Mapping[int, bool]: ...

    @property
    def lesion_sides(self) -> Mapping[int, frozenset[Side]]: ...

    @property
    def seen_flagged(self) -> Mapping[int, bool]: ...

    @property
    def left_out(self) -> Mapping[str, int]:
        """How many studies the reads do not decide, for each reason."""


@dataclass(frozen=True)
class LedgerCases:
    """Reads a ledger, in short transactions, and changes nothing."""

    ledger: Ledger
    folder: DataFolder
    bundle_hash: str

    def of_table(self, table: TruthTable) -> CaseSample:
        """Return a case for each row whose study this bundle has finished, whether or not it was assessed."""
        with self.ledger.begin() as tx:
            matched, left_out = match_rows(table, list_studies(tx))
            scores, unusable = current_scores(tx, list(matched), bundle_hash=self.bundle_hash)
        left_out |= {row.number: unusable[study.id] for study, row in matched.items() if study.id in unusable}
        cases = [_case(study, scores[study.id], row) for study, row in matched.items() if study.id in scores]
        return CaseSample(cases, self._draw, left_out)

    def of_reads(self, reads: TruthOfReads) -> CaseSample:
        """Return a weighted case for each study that the reads decide and this bundle assessed. The rest are counted.

        Raises :class:`MmgaError` if the reads cannot stand for all the studies.
        """
        with self.ledger.begin() as tx:
            studies: Sequence[Entry] = list_studies(tx)
            read = [study for study in studies if study.id in reads.abnormal]
            scores, unusable = current_scores(tx, read, bundle_hash=self.bundle_hash)
            left_out = Counter(reads.left_out) + Counter(unusable.values())
            left_out.update(each.why_unassessed for each in scores.values() if each.why_unassessed)
            known = [number for number, each in scores.items() if each.why_unassessed is None]
            if not known:
                return CaseSample([], self._draw, reads_left_out=dict(left_out.most_common()))
            weights, notes = weigh_reads(
                tx, known, studies, seen_flagged=reads.seen_flagged, bundle_hash=self.bundle_hash
            )
        truths = {number: TruthRow(0, "", "", reads.abnormal[number], reads.lesion_sides[number]) for number in weights}
        cases = [_case(each, scores[each.id], truths[each.id], weights[each.id]) for each in read if each.id in weights]
        left_out.update("only live or only backfill studies count" for number in known if number not in weights)
        return CaseSample(cases, self._draw, notes=notes, reads_left_out=dict(left_out.most_common()))

    def _draw(self, case: ValidationCase, side: Side) -> bytes | None:
        if not case.has_images:
            return None
        with self.ledger.begin() as tx:
            study = tx.get(StudyRow, case.study_id)
            analysis = study and latest_analysis(tx, study)
            if not analysis:
                return None
            stored = stored_sides(analysis)[side]
            names = tx.scalars(side_files(case.study_id, stored))
            files = [self.folder.study(case.study_id) / name for name in names]
        studies, _ = read_studies(files)
        return draw_side(studies, stored)


def _case(study: Entry, scores: StudyScores, truth: TruthRow, weight: float = 1) -> ValidationCase:
    age = age_years("", born=scores.birth_date, scanned=scores.study_date)
    return ValidationCase(
        study_id=study.id,
        truth=truth,
        weight=weight,
        patient=scores.patient,
        sides=scores.sides,
        traits=traits_of(scores.sides, scores.series, scanner=scores.scanner, age_years=age),
        identifiers={"patient_id": scores.patient_id, "accession": study.accession, "study_uid": study.uid},
        has_images=scores.has_images,
    )
