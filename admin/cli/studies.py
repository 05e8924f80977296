"""The commands that take studies from files and need no running node."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mmga.admin.cli.options import Config


def demo(
    path: Annotated[Path | None, typer.Argument(help="Your own CT, to send in place of the phantom.")] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave both running, with the console.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")] = Path("mmga-demo"),
) -> None:
    """Send one study through a node and a built-in PACS."""
    from mmga.admin.demo.run import run_demo

    run_demo(path, out=out, keep=keep)


def analyze(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="DICOM, NIfTI or zip files, and folders.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the reports here. A rerun resumes.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each study.")] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a row for each study.")] = None,
    masks: Annotated[
        Literal["nifti", "seg"] | None,
        typer.Option(case_sensitive=False, help="With --out, also write masks of the glands and lesions."),
    ] = None,
    extras: Annotated[bool, typer.Option("--extras", help="With --out, also write GSPS, KOS and SEG.")] = False,
    config: Config = None,
) -> None:
    """Analyse the studies in files and folders."""
    from mmga.admin.analyze.run import AnalyzeOutputs, analyze_paths
    from mmga.conf.settings import load_settings

    if masks and not out:
        raise typer.BadParameter("--masks needs --out")
    outputs = AnalyzeOutputs(
        as_json=as_json, csv=csv, out=out, extras=("gsps", "kos", "seg") if extras else (), masks=masks
    )
    succeeded = analyze_paths(paths, load_settings(config), outputs)
    raise typer.Exit(0 if succeeded else 1)
