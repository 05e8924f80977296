"""The ``mmga`` command. Each command imports what it needs when it runs, so that ``--help`` is quick."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from mmga.admin.cli import access, backfill, bundles, calibrate, data, node, studies, training, worker
from mmga.common.terminal import explain, say, warn

app = typer.Typer(
    help="Look at the adrenal glands on spine CT. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(studies.demo)
app.command()(studies.analyze)
app.command()(node.init)
app.command()(node.serve)
app.command()(node.check)
app.command()(node.reload)
app.command()(node.status)
app.command()(node.resend)
app.command()(node.reanalyze)
app.command()(node.confirm_details)
app.command()(node.operating_point)
app.command()(node.acknowledge)
app.command()(node.audit)
app.command()(data.backup)
app.command()(data.restore)
app.command()(data.erase)
app.command()(backfill.backfill)
app.command()(worker.worker)
app.command()(training.train)
app.command()(training.evaluate)
app.command()(calibrate.validate)
app.command()(calibrate.calibrate)
app.command()(bundles.shadow)
app.command()(bundles.promote)
app.command()(bundles.rollback)
app.add_typer(access.user, name="user")
app.add_typer(access.token, name="token")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"mmga {version('mmga')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the release.")] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line. An error with a known cause prints one line and exits with 1."""
    atexit.register(gc.freeze)  # Or Python searches all that was imported for garbage, as the process ends.
    try:
        app(prog_name="mmga")
    except Exception as error:
        cause = explain(error)
        if not cause:
            raise
        warn(cause)
        sys.exit(1)
