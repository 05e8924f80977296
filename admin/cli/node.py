"""The commands that set up, run and look after a node."""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mmga.admin.cli.options import Config
from mmga.common.errors import MmgaError
from mmga.common.terminal import say, warn
from mmga.conf import DEFAULT_FILE, LOCAL_FILE

StudyUid = Annotated[str | None, typer.Argument(help="Only this Study Instance UID.")]


def init(config: Config = None) -> None:
    """Write a commented config file."""
    path = config or LOCAL_FILE
    try:
        with path.open("xb") as file:
            file.write(DEFAULT_FILE.read_bytes())
    except FileExistsError:
        raise MmgaError(f"{path} exists already, and is left as it is") from None
    say(f"Wrote {path}. Name your PACS in it, then run `mmga check` and `mmga serve`.")
    say("The first start prints a one-time link to the web console.")
    say("The node starts in silent mode, and sends nothing until you set silent = false.")


def serve(config: Config = None) -> None:
    """Run the node and its console until it is stopped."""
    from mmga.admin.console.process import ConsoleProcess
    from mmga.conf.settings import config_file, load_settings
    from mmga.scp import node

    settings = load_settings(config)
    path = config_file(config)
    with closing(ConsoleProcess(settings)) as console:  # A node that cannot start opens no console.
        start_console = console.start if settings.console.enabled else None
        node.serve(settings, on_listening=start_console, config_path=path and path.absolute(), on_reload=console.update)


def reload(config: Config = None) -> None:
    """Apply the changed config file to the running node."""
    from mmga.conf.settings import config_file, load_settings
    from mmga.scp.operations.reload import UNCHANGED, reload_node
    from mmga.scp.operations.status import read_status

    try:
        settings = load_settings(config)
    except MmgaError as error:
        raise MmgaError(f"{error}. {UNCHANGED}") from None
    changes = reload_node(settings)
    say(f"Reloaded {changes.path}. Changed: {', '.join(changes.changed) or 'nothing'}")
    if "node.silent" in changes.changed:
        is_silent = read_status(settings).silent
        say("Silent mode is on." if is_silent else "The node is live. Reports made in silent mode are not sent.")
    named = config_file(config)
    if named and changes.path and named.resolve() != Path(changes.path).resolve():
        warn(f"the node reads {changes.path}, and not {named}")
    if changes.needs_restart:
        warn(f"these keep their old values until you restart the node: {', '.join(changes.needs_restart)}")


def check(config: Config = None) -> None:
    """Test the config, the weights and the peers."""
    from mmga.conf.settings import load_settings
    from mmga.scp.operations.check import check as run_checks
    from mmga.scp.operations.check import check_console

    settings = load_settings(config)
    failed = False
    console = check_console(settings)
    say(f"{'ok  ' if console.ok else 'warn'}  {console.name}: {console.detail}")  # The node runs without it.
    for result in run_checks(settings):
        say(f"{'ok  ' if result.ok else 'FAIL'}  {result.name}: {result.detail}")
        failed |= not result.ok
    raise typer.Exit(failed)


def status(
    config: Config = None, as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False
) -> None:
    """Show the queue. Fails if something needs an admin."""
    from mmga.common.process import frozen_gc

    with frozen_gc():
        from mmga.conf.settings import load_settings
        from mmga.scp.ledger.node_state import SILENT
        from mmga.scp.operations.status import read_status
        from mmga.scp.storage.data_dir import DataFolder

        settings = load_settings(config)
        found = read_status(settings)
    data_dir = settings.node.data_dir
    if not DataFolder(data_dir).has_ledger():
        warn(f"no node has run in data_dir {data_dir}: if yours has, name its config file with --config")
    if as_json:
        say(json.dumps(asdict(found)))
    else:
        say(f"Node: {'running' if found.running else 'not running'}")
        if found.silent:
            say(f"Note: {SILENT}")
        say(f"Studies: {_counts(found.studies)}")
        for destination, states in found.deliveries.items():
            say(f"Deliveries to {destination}: {_counts(states)}")
        if found.reconcile:
            say(f"Reconcile: {found.reconcile.summary()}")
        for problem in found.problems:
            say(f"PROBLEM: {problem}")
    raise typer.Exit(bool(found.problems))


def resend(study_uid: StudyUid = None, config: Config = None) -> None:
    """Send one study's report again, or all that were given up."""
    from mmga.conf.settings import load_settings
    from mmga.scp.operations import actions
    from mmga.scp.operations.status import read_status

    settings = load_settings(config)
    say(f"Deliveries queued: {actions.resend(settings, study_uid=study_uid)}")
    left = sum(states.get("expired", 0) for states in read_status(settings).deliveries.values())
    if left and not study_uid:
        warn(f"deliveries that stay given up, because the config no longer sends them there: {left}")


def reanalyze(study_uid: Annotated[str, typer.Argument(help="Its Study Instance UID.")], config: Config = None) -> None:
    """Have the node analyse a study again."""
    from mmga.conf.settings import load_settings
    from mmga.scp.operations import actions

    say(f"Studies queued: {actions.analyse_again(load_settings(config), study_uid=study_uid)}")


def confirm_details(
    study: Annotated[int, typer.Argument(help="The study's number, as `mmga status` gives it.")],
    accession: Annotated[str | None, typer.Option(help="Confirm this accession number, and not the patient.")] = None,
    config: Config = None,
) -> None:
    """Say that a study's patient or accession number is right."""
    from mmga.conf.settings import load_settings
    from mmga.scp.operations import actions

    actions.confirm_details(load_settings(config), study, accession=accession)
    say(f"Study {study} is queued, to be reported with these details. Then see `mmga status`.")


def operating_point(
    point: Annotated[str | None, typer.Argument(help="A, B, C or a number between 0 and 1.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take back the last change.")] = False,
    history: Annotated[bool, typer.Option("--history", help="List every change.")] = False,
    config: Config = None,
) -> None:
    """Show or set the operating point, with no restart."""
    from mmga.admin.console.operations.figures import summary
    from mmga.common.logs import timestamp
    from mmga.conf.settings import load_settings
    from mmga.scp.workflow import operating_point as points
    from mmga.scp.workflow.served_bundle import with_served_bundle

    if undo and point is not None:
        raise typer.BadParameter("give a point or --undo, and not both")
    settings = load_settings(config)
    if undo:
        points.undo(settings)
    elif point is not None:
        points.apply(settings, point)
    in_force = points.current(settings)
    say(f"Operating point {in_force}")
    in_file = settings.inference.operating_point
    if in_force.configured != in_file:
        say(f"The config file has come to say {in_file}, which the running node has not read: run `mmga reload`.")
    if not history:
        manifest = points.OperatingPoints(with_served_bundle(settings)).bundle.manifest
        for line in summary(manifest, in_force.threshold, settings.console.prevalence):
            say(line)
        return
    for row in points.history(settings):
        ended = f", ended {timestamp(row.ended_at)} by {row.ended_by}" if row.ended_at else ""
        say(f"{timestamp(row.set_at)}  {row.point} on bundle {row.bundle_hash[:12]}, by {row.actor}{ended}")


def acknowledge(config: Config = None) -> None:
    """Clear the problems in `status` that you have dealt with."""
    from mmga.conf.settings import load_settings
    from mmga.scp.operations import actions
    from mmga.scp.operations.status import read_status

    settings = load_settings(config)
    say(f"Problems cleared: {actions.acknowledge(settings)}")
    remaining = read_status(settings).problems
    if remaining:
        warn(f"problems that remain until their cause is repaired: {len(remaining)}. `mmga status` lists them")


def audit(study_uid: StudyUid = None, config: Config = None) -> None:
    """Print the audit trail, one JSON object a line."""
    from mmga.conf.settings import load_settings
    from mmga.scp.operations.status import read_audit

    for event in read_audit(load_settings(config), study_uid=study_uid):
        say(json.dumps(event))


def _counts(states: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in states.items() if count) or "none"
