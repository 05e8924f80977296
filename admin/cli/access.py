"""``mmga user`` and ``mmga token``: who may use the console and its API."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mmga.admin.cli.options import Config
from mmga.common.terminal import say

if TYPE_CHECKING:
    from mmga.conf.console import Console
    from mmga.scp.ledger.database import Transaction

user = typer.Typer(help="Manage the console's users.", no_args_is_help=True, rich_markup_mode=None)
token = typer.Typer(help="Manage the API's tokens.", no_args_is_help=True, rich_markup_mode=None)
UserRole = Literal["admin", "radiologist", "reader"]


@contextmanager
def _open_ledger(config: Path | None) -> Iterator[tuple["Transaction", "Console", str]]:
    """Give a transaction, the console's settings, and the user's name for the audit trail."""
    from mmga.common.os_user import local_user
    from mmga.conf.settings import load_settings
    from mmga.scp.ledger.connect import open_transaction

    settings = load_settings(config)
    with open_transaction(settings, writing=True) as tx:
        yield tx, settings.console, local_user()


@user.command("list")
def list_users(config: Config = None) -> None:
    """List the users."""
    from mmga.admin.console.access import accounts

    with _open_ledger(config) as (tx, _, _):
        for row in accounts.users(tx):
            note = "  (single sign-on)" if row.subject else "  (no password yet)"
            say(f"{row.name}  {row.role}{'' if row.password_hash else note}")


@user.command("add")
def add_user(name: str, role: Annotated[UserRole, typer.Option()] = "reader", config: Config = None) -> None:
    """Add a user, and print a one-time link that sets the password."""
    from mmga.admin.console.access import accounts
    from mmga.common.roles import Role

    with _open_ledger(config) as (tx, console, actor):
        added = accounts.add_user(tx, name, Role(role), actor=actor)
        url = accounts.new_link(tx, added, console, actor=actor)
    say(url)


@user.command()
def link(name: str, config: Config = None) -> None:
    """Print a one-time link that sets a new password."""
    from mmga.admin.console.access import accounts

    with _open_ledger(config) as (tx, console, actor):
        url = accounts.new_link(tx, accounts.get_user(tx, name), console, actor=actor)
    say(url)


@user.command("role")
def set_role(name: str, role: Annotated[UserRole, typer.Argument()], config: Config = None) -> None:
    """Make a user an admin, a radiologist or a reader."""
    from mmga.admin.console.access import accounts
    from mmga.common.roles import Role

    with _open_ledger(config) as (tx, _, actor):
        accounts.set_role(tx, name, Role(role), actor=actor)
    say(f"The role of {name} is {role}.")


@user.command("name")
def set_full_name(name: str, full_name: str, config: Config = None) -> None:
    """Set the name under which a radiologist signs, as "Family, Given"."""
    from mmga.admin.console.access import accounts

    with _open_ledger(config) as (tx, _, actor):
        accounts.set_full_name(tx, name, full_name, actor=actor)
    say(f"{name} signs as {full_name}.")


@user.command("remove")
def remove_user(name: str, config: Config = None) -> None:
    """Remove a user, and end their sessions."""
    from mmga.admin.console.access import accounts

    with _open_ledger(config) as (tx, _, actor):
        accounts.remove_user(tx, name, actor=actor)
    say(f"Removed user {name}.")


@token.command("list")
def list_tokens(config: Config = None) -> None:
    """List the tokens."""
    from mmga.admin.console.access import accounts
    from mmga.common.logs import timestamp

    with _open_ledger(config) as (tx, _, _):
        for row in accounts.tokens(tx):
            say(f"{row.name}  {row.role}  made {timestamp(row.created_at)} by {row.created_by}")


@token.command("add")
def add_token(
    name: str,
    role: Annotated[Literal["admin", "reader", "sender"], typer.Option(help="sender: only STOW-RS.")] = "reader",
    config: Config = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from mmga.admin.console.access import accounts
    from mmga.common.roles import Role

    with _open_ledger(config) as (tx, _, actor):
        secret = accounts.add_token(tx, name, Role(role), actor=actor)
    say(secret)


@token.command("remove")
def remove_token(name: str, config: Config = None) -> None:
    """Remove a token."""
    from mmga.admin.console.access import accounts

    with _open_ledger(config) as (tx, _, actor):
        accounts.remove_token(tx, name, actor=actor)
    say(f"Removed token {name}.")
