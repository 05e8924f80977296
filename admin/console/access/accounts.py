"""The console's users, their sessions and one-time links, and the API's tokens. No secret is stored or logged."""

import hashlib
import re
import secrets
import threading
import unicodedata
from functools import cache
from urllib.parse import urlencode

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import delete, select

from mmga.common.errors import MmgaError
from mmga.common.roles import Role
from mmga.conf.console import Console
from mmga.scp.ledger.console_tables import CredentialRow, PassKind, TokenRow, UserRow
from mmga.scp.ledger.database import Transaction

LINK_HOURS = 24
SESSION_HOURS = 12
"""However busy the session is."""
SHORTEST_PASSWORD = 12
LONGEST_PASSWORD = 256
_PROVIDER = "single sign-on"
"""The actor in the audit trail."""
_HASHER = PasswordHasher()
_HASHING = threading.Semaphore(2)
"""Each hash takes 64 MB."""


def hash_password(password: str) -> str:
    """Return the Argon2 hash of a password. Raises :class:`MmgaError` if it is too short or too long.

    Slow on purpose, as is :func:`is_password`: call neither while the ledger is held.
    """
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise MmgaError(f"a password takes {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters")
    with _HASHING:
        return _HASHER.hash(unicodedata.normalize("NFKC", password))


def is_password(password: str, password_hash: str | None) -> bool:
    """Return whether ``password`` matches the hash.

    It takes as long with no hash, so that the time does not tell which users exist.
    """
    against = password_hash or _decoy()
    try:
        with _HASHING:
            return _HASHER.verify(against, unicodedata.normalize("NFKC", password))
    except VerificationError:
        return False


@cache
def _decoy() -> str:
    return hash_password(secrets.token_urlsafe())


def digest(secret: str) -> str:
    """Return the SHA-256 of a secret, in hex. The secret must be random, so that it needs no slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()


def user_name(typed: str) -> str:
    """Return a typed name in the form that is stored."""
    return typed.strip().lower()


def find_user(tx: Transaction, name: str) -> UserRow | None:
    """Return the user with this name, in any case, or None."""
    return tx.scalar(select(UserRow).filter_by(name=user_name(name))) if name.isprintable() else None


def get_user(tx: Transaction, name: str) -> UserRow:
    """Return the user with this name. Raises :class:`MmgaError` if there is none."""
    user = find_user(tx, name)
    if not user:
        raise MmgaError(f"there is no user {name!r}")
    return user


def users(tx: Transaction) -> list[UserRow]:
    """Return all users, by name."""
    return list(tx.scalars(select(UserRow).order_by(UserRow.name)))


def add_user(tx: Transaction, name: str, role: Role, *, actor: str) -> UserRow:
    """Add and return a user with no password. Raises :class:`MmgaError` if the name is invalid or taken."""
    name = user_name(name)
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise MmgaError("a user's name takes up to 64 letters, digits and . @ _ -, and starts with a letter or a digit")
    if find_user(tx, name):
        raise MmgaError(f"there is a user {name!r} already")
    user = UserRow(name=name, role=role, created_at=tx.now)
    tx.add(user)
    tx.record("user added", None, f"{name}, as {role}", actor=actor)
    return user


def set_role(tx: Transaction, name: str, role: Role, *, actor: str) -> None:
    """Change a local user's role. Raises :class:`MmgaError` for any other name, or the only local admin."""
    user = get_user(tx, name)
    if user.subject:
        raise MmgaError(f"{user.name} comes by single sign-on: change their groups at the provider")
    _give_role(tx, user, role, actor=actor)


def _give_role(tx: Transaction, user: UserRow, role: Role, *, actor: str) -> None:
    if role is not user.role:
        _keep_an_admin(tx, user)
        user.role = role
        tx.record("role changed", None, f"{user.name}, to {role}", actor=actor)


def set_full_name(tx: Transaction, name: str, full_name: str, *, actor: str) -> None:
    """Set the name under which a user signs. Raises :class:`MmgaError` for an unknown user, or an invalid name."""
    user = get_user(tx, name)
    full_name = unicodedata.normalize("NFC", " ".join(full_name.split()))
    if not (re.fullmatch(r"[^\\^=,][^\\^=]*", full_name) and full_name.isprintable() and len(full_name.encode()) <= 64):
        raise MmgaError('give a full name as "Family, Given", in up to 64 bytes and without \\ ^ =')
    user.full_name = full_name
    tx.record("full name set", None, f"{user.name}, to {full_name}", actor=actor)


def remove_user(tx: Transaction, name: str, *, actor: str) -> None:
    """Remove a user. Raises :class:`MmgaError` for an unknown user, or the only local admin.

    Their sessions and links end. Their reads stay.
    """
    user = get_user(tx, name)
    _keep_an_admin(tx, user)
    tx.execute(delete(CredentialRow).filter_by(user_id=user.id))
    tx.delete(user)
    tx.record("user removed", None, user.name, actor=actor)


def _keep_an_admin(tx: Transaction, leaving: UserRow) -> None:
    if _local_admins(tx) == [leaving]:
        kind = "local admin" if any(user.subject for user in users(tx)) else "admin"
        raise MmgaError(f"{leaving.name} is the only {kind}: add another first")


def _local_admins(tx: Transaction) -> list[UserRow]:
    """They are the way back in when the provider is down."""
    return [user for user in users(tx) if user.role is Role.ADMIN and not user.subject]


def sign_on(tx: Transaction, subject: str, name: str, role: Role | None) -> UserRow:
    """Return the user whom the provider knows as ``subject``, now with ``role``. A new user is added as ``name``.

    Raises :class:`MmgaError` if the name is invalid or is someone else's, or if there is no role. With no role, the
    user's sessions end too, so commit even then.
    """
    user = tx.scalar(select(UserRow).filter_by(subject=subject))
    if not role:
        if user:
            remove_user(tx, user.name, actor=_PROVIDER)
        raise MmgaError("none of your groups has a role here. Ask an admin, who lists the groups in sso.roles")
    if user:
        _give_role(tx, user, role, actor=_PROVIDER)
        return user
    if user_name(name) == "admin" or find_user(tx, name):
        raise MmgaError("another user has your name here. If that is your old account, ask an admin to remove it")
    user = add_user(tx, name, role, actor=_PROVIDER)
    user.subject = subject
    return user


def set_password(tx: Transaction, user: UserRow, password_hash: str) -> None:
    """Store a hash from :func:`hash_password`, and end all the user's sessions and links."""
    user.password_hash = password_hash
    tx.execute(delete(CredentialRow).filter_by(user_id=user.id))
    tx.record("password set", None, actor=actor_of(user))


def actor_of(user: UserRow) -> str:
    """Return the name of the user in the audit trail."""
    return f"console {user.name}"


def new_link(tx: Transaction, user: UserRow, console: Console, *, actor: str) -> str:
    """Return a one-time URL at which the user sets a password.

    It replaces the user's earlier ones. The secret follows the #, so no browser puts it in a request's address.
    Raises :class:`MmgaError` for a user of single sign-on, whom the provider must be able to lock out.
    """
    if user.subject:
        raise MmgaError(f"{user.name} comes by single sign-on, and has no password here")
    tx.flush()
    tx.execute(delete(CredentialRow).filter_by(user_id=user.id, kind=PassKind.LINK))
    secret = _new_credential(tx, user, PassKind.LINK, lasts_s=LINK_HOURS * 3600)
    tx.record("link made", None, f"for {user.name}", actor=actor)
    return f"{console.address}/welcome?{urlencode({'user': user.name})}#{secret}"


def first_link(tx: Transaction, console: Console) -> str | None:
    """Return a one-time link for the user ``admin`` while no local admin can log in, and otherwise None."""
    if any(user.password_hash or user.name != "admin" for user in _local_admins(tx)):
        return None
    user = find_user(tx, "admin") or add_user(tx, "admin", Role.ADMIN, actor="node")
    return new_link(tx, user, console, actor="node")


def start_session(tx: Transaction, user: UserRow, console: Console, *, address: str) -> str:
    """Record a login from ``address``, and return the secret for the session's cookie."""
    tx.record("logged in", None, f"from {address}", actor=actor_of(user))
    return _new_credential(tx, user, PassKind.SESSION, lasts_s=min(console.idle_minutes * 60, SESSION_HOURS * 3600))


def _new_credential(tx: Transaction, user: UserRow, kind: PassKind, *, lasts_s: float) -> str:
    tx.execute(delete(CredentialRow).where(CredentialRow.expires_at <= tx.now))
    secret = secrets.token_urlsafe(32)
    tx.add(CredentialRow(user=user, kind=kind, digest=digest(secret), created_at=tx.now, expires_at=tx.now + lasts_s))
    return secret


def find_credential(tx: Transaction, secret: str, kind: PassKind) -> CredentialRow | None:
    """Return the session or link that has this secret, or None if there is none or it has expired."""
    query = select(CredentialRow).filter_by(digest=digest(secret), kind=kind)
    return tx.scalar(query.where(CredentialRow.expires_at > tx.now))


def tokens(tx: Transaction) -> list[TokenRow]:
    """Return all tokens, by name."""
    return list(tx.scalars(select(TokenRow).order_by(TokenRow.name)))


def add_token(tx: Transaction, name: str, role: Role, *, actor: str) -> str:
    """Add a token and return its secret, which cannot be shown again. Its name serves as the AE title of what it
    sends.

    Raises :class:`MmgaError` if the name is invalid or taken, or the role is only for users.
    """
    name = name.strip()
    if role is Role.RADIOLOGIST:
        raise MmgaError("only a user can be a radiologist, since a signature is a person's")
    if not re.fullmatch(r"\w[\w.-]{0,15}", name, re.ASCII):
        raise MmgaError("a token's name takes up to 16 ASCII letters, digits and . _ -")
    if tx.scalar(select(TokenRow).filter_by(name=name)):
        raise MmgaError(f"there is a token {name!r} already")
    secret = f"mmga_{secrets.token_urlsafe(32)}"
    tx.add(TokenRow(name=name, role=role, digest=digest(secret), created_at=tx.now, created_by=actor))
    tx.record("token added", None, f"{name}, as {role}", actor=actor)
    return secret


def remove_token(tx: Transaction, name: str, *, actor: str) -> None:
    """Remove a token. Raises :class:`MmgaError` if none has this name."""
    token = next((token for token in tokens(tx) if token.name == name), None)
    if not token:
        raise MmgaError(f"there is no token {name!r}")
    tx.delete(token)
    tx.record("token removed", None, name, actor=actor)


def find_token(tx: Transaction, secret: str) -> TokenRow | None:
    """Return the token that has this secret, or None."""
    return tx.scalar(select(TokenRow).filter_by(digest=digest(secret)))
