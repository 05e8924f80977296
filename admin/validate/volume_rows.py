"""The rows of a truth table that name a NIfTI volume."""

from collections.abc import Collection
from dataclasses import replace

from mmga.admin.analyze.identifiers import volume_name
from mmga.admin.truth.table import TruthTable
from mmga.inference.files.search import SearchResult


def with_volume_names(table: TruthTable, found: SearchResult, accessions: Collection[str]) -> TruthTable:
    """Return the table with each volume named without its ending. The row of a refused one is left out, with why.

    ``accessions`` are those of the studies that were found.
    """
    volumes = {volume_name(study.source.name) for study in found.studies if study.volume and study.source}
    files = {problem.path.name: problem.reason for problem in found.problems}
    refused = {volume_name(name): reason for name, reason in files.items() if volume_name(name) != name}
    rows = []
    left_out = dict(table.left_out)
    for row in table.rows:
        name = volume_name(row.accession)
        if row.study_uid or row.accession in accessions:
            rows.append(row)
        elif name in volumes and row.accession not in files:
            rows.append(replace(row, accession=name))
        elif name in refused:
            left_out[row.number] = f"its NIfTI file {refused[name]}"
        else:
            rows.append(row)
    return replace(table, rows=rows, left_out=left_out)
