"""The commands that take studies from files and need no running node."""

from pathlib import Path
from typing import Annotated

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
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files, and folders to search.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the reports and images here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each study.")] = False,
    extras: Annotated[bool, typer.Option("--extras", help="With --out, also write GSPS, KOS and SEG.")] = False,
    config: Config = None,
) -> None:
    """Analyse the studies in files and folders."""
    from mmga.admin.analyze.run import analyze_paths
    from mmga.conf.settings import load_settings

    succeeded = analyze_paths(
        paths, load_settings(config), out=out, as_json=as_json, extras=("gsps", "kos", "seg") if extras else ()
    )
    raise typer.Exit(0 if succeeded else 1)
