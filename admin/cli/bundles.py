"""The commands that try a bundle in the shadow, promote it and roll it back."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmga.admin.cli.options import Config
from mmga.common.terminal import say, warn

if TYPE_CHECKING:
    from mmga.admin.console.operations.comparison import ComparedGroup
    from mmga.conf.settings import Settings
    from mmga.scp.operations.bundles import Bundles


def shadow(
    folder: Annotated[Path | None, typer.Argument(help="A bundle. With none, show the comparison.")] = None,
    stop: Annotated[bool, typer.Option("--stop", help="End the shadow.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    config: Config = None,
) -> None:
    """Run a second bundle beside the served one, and compare them."""
    from mmga.admin.console.operations.comparison import compare
    from mmga.conf.settings import load_settings
    from mmga.scp.ledger.connect import open_transaction
    from mmga.scp.operations import bundles

    if stop and folder:
        raise typer.BadParameter("give a folder or --stop, and not both")
    settings = load_settings(config)
    if stop:
        bundles.stop_shadow(settings)
    elif folder:
        bundles.start_shadow(settings, folder)
    with open_transaction(settings) as tx:
        state = bundles.read_bundles(tx, settings)
        comparison = compare(tx, state)
    if as_json:
        say(json.dumps(asdict(state) | {"comparison": asdict(comparison)}))
        return
    say(f"Served: {state.served or 'none yet'}")
    if not state.shadow:
        say("No bundle is in the shadow.")
        return
    say(f"Shadow: {state.shadow.bundle}. It sends nothing. Studies still to analyse: {state.shadow.waiting}")
    if state.shadow.error:
        warn(f"the shadow does not run: {state.shadow.error}")
    _say_group("Studies since the shadow started", comparison.new)
    _say_group("Earlier studies, which the shadow may have been trained on", comparison.earlier)
    _note_if_stopped(settings)


def _say_group(title: str, group: "ComparedGroup") -> None:
    if not group.studies:
        return
    say(f"{title}: {group.studies}. Disagreements: {group.disagreements}, of which unread {group.unread_disagreements}")
    for name, tally in (("Served", group.served), ("Shadow", group.shadow)):
        errors = f"missed {tally.missed} of {group.lesions}, false flags {tally.false_flags} of {group.normal_glands}"
        say(f"  {name}, in glands: flagged {tally.flagged}, not assessed {tally.not_assessed}, {errors}")
    say(f"  {group.conclusion}.")


def promote(
    folder: Annotated[Path | None, typer.Argument(help="A bundle. By default the one in the shadow.")] = None,
    config: Config = None,
) -> None:
    """Serve another bundle, with no restart."""
    from mmga.conf.settings import load_settings
    from mmga.scp.operations import bundles

    settings = load_settings(config)
    _say_served(settings, bundles.promote(settings, folder))
    say("Reports that were made do not change. `mmga rollback` takes the promotion back.")


def rollback(config: Config = None) -> None:
    """Take back the latest promotion, with no restart."""
    from mmga.conf.settings import load_settings
    from mmga.scp.operations import bundles

    settings = load_settings(config)
    _say_served(settings, bundles.roll_back(settings))


def _say_served(settings: "Settings", state: "Bundles") -> None:
    from mmga.scp.workflow import operating_point

    say(f"Served: {state.served}")
    say(f"Operating point {operating_point.current(settings)}")
    _note_if_stopped(settings)


def _note_if_stopped(settings: "Settings") -> None:
    from mmga.scp.storage.data_dir import DataFolder

    if not DataFolder(settings.node.data_dir).is_locked():
        say("No node is running, so this holds from its next start.")
