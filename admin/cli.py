"""The ``mmga`` command. Each command imports what it needs when it runs, so that ``--help`` is quick."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from mmga.admin import (
    access_commands,
    backfill_command,
    calibrate_command,
    node_commands,
    study_commands,
    training_commands,
    worker_command,
)
from mmga.admin.terminal import explain, say, warn

app = typer.Typer(
    help="Look at the adrenal glands on spine CT. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(study_commands.demo)
app.command()(study_commands.analyze)
app.command()(node_commands.init)
app.command()(node_commands.serve)
app.command()(node_commands.check)
app.command()(node_commands.status)
app.command()(node_commands.resend)
app.command()(node_commands.reanalyze)
app.command()(node_commands.operating_point)
app.command()(node_commands.acknowledge)
app.command()(node_commands.audit)
app.command()(backfill_command.backfill)
app.command()(worker_command.worker)
app.command()(training_commands.train)
app.command()(training_commands.evaluate)
app.command()(calibrate_command.calibrate)
app.add_typer(access_commands.user, name="user")
app.add_typer(access_commands.token, name="token")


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
    atexit.register(gc.freeze)  # Or Python searches all that was imported for garbage, as the process ends.
    try:
        app(prog_name="mmga")
    except Exception as error:
        if not (cause := explain(error)):
            raise
        warn(cause)
        sys.exit(1)
