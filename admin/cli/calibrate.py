"""The commands that set a site's truth against the scores: ``validate`` and ``calibrate``."""

from pathlib import Path
from typing import Annotated

import typer

from mmga.admin.cli.options import Config


def validate(
    truth: Annotated[
        Path | None,
        typer.Argument(metavar="[TRUTH.csv]", help="Columns: study_uid or accession, and truth. Or else the reads."),
    ] = None,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH...]", help="Analyse these, and do not use the ledger.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the page goes.")] = Path("mmga-validation"),
    identify: Annotated[bool, typer.Option("--identify", help="Name the patient of each error.")] = False,
    config: Config = None,
) -> None:
    """Measure the model on your own studies, on one printable page."""
    from mmga.admin.console.studies.reads import read_truths
    from mmga.admin.truth.table import read_truth
    from mmga.admin.validate import run
    from mmga.conf.settings import load_settings

    table = read_truth(truth) if truth else None
    run.validate(table, paths or [], load_settings(config), read_truths=read_truths, out=out, identify=identify)


def calibrate(
    truth: Annotated[
        Path | None, typer.Argument(metavar="[TRUTH.csv]", help="Columns: study_uid or accession, and truth.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the copy goes.")] = Path("mmga-calibrated"),
    reads: Annotated[bool, typer.Option(help="Use the reads given in the console.")] = True,
    config: Config = None,
) -> None:
    """Copy the bundle with thresholds from your own studies."""
    from mmga.admin.calibrate import run
    from mmga.conf.settings import load_settings

    if not (truth or reads):
        raise typer.BadParameter("--no-reads needs a table")
    run.calibrate(truth, load_settings(config), out=out, with_reads=reads)
