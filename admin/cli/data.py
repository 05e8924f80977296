"""``mmga backup``, ``mmga restore`` and ``mmga erase``: the commands for a node's data as a whole."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmga.admin.cli.options import Config
from mmga.common.errors import MmgaError
from mmga.common.terminal import say

if TYPE_CHECKING:
    from mmga.scp.operations.erase import Erasure


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")], config: Config = None
) -> None:
    """Copy the node's data. The node may be running."""
    from mmga.conf.settings import load_settings
    from mmga.scp.operations.backup import back_up

    manifest = back_up(load_settings(config), folder)
    say(f"The backup is in {folder}. Files: {len(manifest.checksums)}")
    say("It holds patient data, and is not encrypted. The config file, and the files that it names, are not in it.")


def restore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="What `mmga backup` made.")], config: Config = None
) -> None:
    """Fill an unused data folder from a backup."""
    from mmga.common.logs import timestamp
    from mmga.conf.settings import load_settings
    from mmga.scp.operations import backup as backups

    settings = load_settings(config)
    restored = backups.restore(settings, folder)
    say(f"Restored the backup of {timestamp(restored.taken_at)} to {settings.node.data_dir}.")
    say(f"Studies: {restored.studies}. Reports that were delivered before the backup are not sent again.")
    if restored.unsent:
        say(f"Pending deliveries: {restored.unsent}. They keep their UIDs, so a destination can tell a repeat.")
    if restored.unreported:
        say(f"Studies still to report: {restored.unreported}. If the old node reported them, they get a second report.")
    say("Erase again each patient who was erased after the backup. Stop the old node, and then run `mmga serve`.")


def erase(
    patient_id: Annotated[str, typer.Option(metavar="ID", help="The Patient ID, exactly as the console shows it.")],
    issuer: Annotated[str | None, typer.Option(help="Only the patient with this Issuer of Patient ID.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: Config = None,
) -> None:
    """Remove a patient from the node, for good."""
    from mmga.conf.settings import load_settings
    from mmga.scp.operations import erase as erasing

    settings = load_settings(config)
    if not yes:
        held = erasing.preview_erasure(settings, patient_id, issuer=issuer)
        if not held.is_empty:
            _confirm(held)
    erased = erasing.erase(settings, patient_id, issuer=issuer)  # If nothing is held, it still ends a broken erasure.
    if erased.is_empty:
        raise MmgaError("the node holds nothing under this Patient ID. Case and leading zeros matter")
    say(f"Erased. {_counts(erased)}")
    say("mmga cannot erase:")
    for place in erased.out_of_reach:
        say(f"  - {place}")


def _confirm(held: "Erasure") -> None:
    for study in held.studies:
        say(f"Study {study.id}: {study.patient_name}, ID {study.patient_id}, {study.study_date}, {study.accession}")
    say(_counts(held))
    if not sys.stdin.isatty():
        raise MmgaError("nothing was erased: add --yes, or run this in a terminal")
    if not typer.confirm("Erase all this? It cannot be undone", err=True):
        raise MmgaError("nothing was erased")


def _counts(erasure: "Erasure") -> str:
    held = f"Studies: {len(erasure.studies)}. Other files: {erasure.other_files}."
    return f"{held} Unsent deliveries: {erasure.unsent}. Open follow-ups: {erasure.open_follow_ups}."
