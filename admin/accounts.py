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

from mmga.conf.console import Console
from mmga.conf.errors import MmgaError
from mmga.scp.ledger.console_tables import PassKind, PassRow, Role, TokenRow, UserRow
from mmga.scp.ledger.database import Transaction

LINK_HOURS = 24
SESSION_HOURS = 12
"""However busy the session is."""
SHORTEST_PASSWORD, LONGEST_PASSWORD = 12, 256
_HASHER = PasswordHasher()
_HASHING = threading.Semaphore(2)
"""Each hash takes 64 MB."""


def hash_password(password: str) -> str:
    """Slow on purpose, as is :func:`is_password`: call neither while the ledger is held."""
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise MmgaError(f"a password takes {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters")
    with _HASHING:
        return _HASHER.hash(unicodedata.normalize("NFKC", password))


def is_password(password: str, password_hash: str | None) -> bool:
    """It takes as long with no hash, so that the time does not tell which users exist."""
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
    """Of a secret that is random, and so needs no slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()


def user_name(typed: str) -> str:
    return typed.strip().lower()


def find_user(ledger: Transaction, name: str) -> UserRow | None:
    return ledger.scalar(select(UserRow).filter_by(name=user_name(name))) if name.isprintable() else None


def get_user(ledger: Transaction, name: str) -> UserRow:
    if not (user := find_user(ledger, name)):
        raise MmgaError(f"there is no user {name!r}")
    return user


def users(ledger: Transaction) -> list[UserRow]:
    return list(ledger.scalars(select(UserRow).order_by(UserRow.name)))


def add_user(ledger: Transaction, name: str, role: Role, *, actor: str) -> UserRow:
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name := user_name(name)):
        raise MmgaError("a user's name takes up to 64 letters, digits and . @ _ -, and starts with a letter or a digit")
    if find_user(ledger, name):
        raise MmgaError(f"there is a user {name!r} already")
    ledger.add(user := UserRow(name=name, role=role, created_at=ledger.now))
    ledger.record("user added", None, f"{name}, as {role}", actor=actor)
    return user


def set_role(ledger: Transaction, name: str, role: Role, *, actor: str) -> None:
    user = get_user(ledger, name)
    if role is not user.role:
        _keep_an_admin(ledger, user)
        user.role = role
        ledger.record("role changed", None, f"{user.name}, to {role}", actor=actor)


def remove_user(ledger: Transaction, name: str, *, actor: str) -> None:
    """Their sessions and links end. Their reads stay."""
    user = get_user(ledger, name)
    _keep_an_admin(ledger, user)
    ledger.execute(delete(PassRow).filter_by(user_id=user.id))
    ledger.delete(user)
    ledger.record("user removed", None, user.name, actor=actor)


def _keep_an_admin(ledger: Transaction, leaving: UserRow) -> None:
    if [user for user in users(ledger) if user.role is Role.ADMIN] == [leaving]:
        raise MmgaError(f"{leaving.name} is the only admin: add another first")


def set_password(ledger: Transaction, user: UserRow, password_hash: str) -> None:
    """Every session and link of the user's ends."""
    user.password_hash = password_hash
    ledger.execute(delete(PassRow).filter_by(user_id=user.id))
    ledger.record("password set", None, actor=actor_of(user))


def actor_of(user: UserRow) -> str:
    return f"console {user.name}"


def new_link(ledger: Transaction, user: UserRow, console: Console, *, actor: str) -> str:
    """It replaces the user's earlier ones. The secret follows the #, so no browser puts it in a request's address."""
    ledger.flush()
    ledger.execute(delete(PassRow).filter_by(user_id=user.id, kind=PassKind.LINK))
    secret = _new_pass(ledger, user, PassKind.LINK, lasts_s=LINK_HOURS * 3600)
    ledger.record("link made", None, f"for {user.name}", actor=actor)
    return f"{console.address}/welcome?{urlencode({'user': user.name})}#{secret}"


def first_link(ledger: Transaction, console: Console) -> str | None:
    """For the user ``admin``, while no admin can log in."""
    admins = [user for user in users(ledger) if user.role is Role.ADMIN]
    if any(user.password_hash or user.name != "admin" for user in admins):
        return None
    user = find_user(ledger, "admin") or add_user(ledger, "admin", Role.ADMIN, actor="node")
    return new_link(ledger, user, console, actor="node")


def start_session(ledger: Transaction, user: UserRow, console: Console, *, address: str) -> str:
    ledger.record("logged in", None, f"from {address}", actor=actor_of(user))
    return _new_pass(ledger, user, PassKind.SESSION, lasts_s=min(console.idle_minutes * 60, SESSION_HOURS * 3600))


def _new_pass(ledger: Transaction, user: UserRow, kind: PassKind, *, lasts_s: float) -> str:
    ledger.execute(delete(PassRow).where(PassRow.expires_at <= ledger.now))
    secret, times = secrets.token_urlsafe(32), {"created_at": ledger.now, "expires_at": ledger.now + lasts_s}
    ledger.add(PassRow(user=user, kind=kind, digest=digest(secret), **times))
    return secret


def find_pass(ledger: Transaction, secret: str, kind: PassKind) -> PassRow | None:
    query = select(PassRow).filter_by(digest=digest(secret), kind=kind)
    return ledger.scalar(query.where(PassRow.expires_at > ledger.now))


def tokens(ledger: Transaction) -> list[TokenRow]:
    return list(ledger.scalars(select(TokenRow).order_by(TokenRow.name)))


def add_token(ledger: Transaction, name: str, role: Role, *, actor: str) -> str:
    """Returns the token, which cannot be shown again. Its name stands as the AE title of what it sends."""
    if not re.fullmatch(r"\w[\w.-]{0,15}", name := name.strip(), re.ASCII):
        raise MmgaError("a token's name takes up to 16 ASCII letters, digits and . _ -")
    if ledger.scalar(select(TokenRow).filter_by(name=name)):
        raise MmgaError(f"there is a token {name!r} already")
    secret = f"mmga_{secrets.token_urlsafe(32)}"
    ledger.add(TokenRow(name=name, role=role, digest=digest(secret), created_at=ledger.now, created_by=actor))
    ledger.record("token added", None, f"{name}, as {role}", actor=actor)
    return secret


def remove_token(ledger: Transaction, name: str, *, actor: str) -> None:
    if not (token := next((token for token in tokens(ledger) if token.name == name), None)):
        raise MmgaError(f"there is no token {name!r}")
    ledger.delete(token)
    ledger.record("token removed", None, name, actor=actor)


def find_token(ledger: Transaction, secret: str) -> TokenRow | None:
    return ledger.scalar(select(TokenRow).filter_by(digest=digest(secret)))
