"""``mmga calibrate``."""

from pathlib import Path
from typing import Annotated

import typer

from mmga.admin.cli.options import Config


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
