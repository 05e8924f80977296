"""The node's teaching cases, each with what the reads say of it now. Imports no torch."""

from sqlalchemy import select

from mmga.admin.console.teaching.judged_sides import agreed_sides, judged_studies
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.tables import StudyRow
from mmga.scp.storage.data_dir import DataFolder
from mmga.training.from_reads.read_sides import ReadSide


def gather_cases(settings: Settings) -> tuple[list[ReadSide], int]:
    """Return the teaching cases with their present truth, and how many judged sides have no case."""
    data = DataFolder(settings.node.data_dir)
    with open_transaction(settings) as tx:
        judged = [
            ReadSide(data.teaching(study.id) / each.file_name, study.id, study.patient.id, each.lesion)
            for study in tx.scalars(select(StudyRow).where(StudyRow.id.in_(judged_studies())).order_by(StudyRow.id))
            for each in agreed_sides(tx, study)
        ]
    kept = [side for side in judged if side.path.exists()]
    return kept, len(judged) - len(kept)
