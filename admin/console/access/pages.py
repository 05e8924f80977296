"""Logging in and out, passwords, users and tokens."""

import re
from typing import Annotated, Literal

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import delete

from mmga.admin.console.access import accounts
from mmga.admin.console.access.auth_middleware import cookie_name
from mmga.admin.console.access.new_secrets import SHOWN_MINUTES, NewSecret
from mmga.admin.console.web.dependencies import AdminDep, Caller, ReaderDep, Site, SiteDep
from mmga.admin.console.web.rendering import after, local_page, page
from mmga.common.errors import MmgaError
from mmga.common.roles import Role
from mmga.scp.ledger.console_tables import CredentialRow, PassKind, UserRow
from mmga.scp.ledger.database import Transaction

router = APIRouter(include_in_schema=False)
FormText = Annotated[str, Form()]
_LINK_EXPIRED = "this link has been used, or has expired. An admin can make a new one, as can `mmga user link NAME`"


class _LoginRefusedError(MmgaError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@router.get("/login")
def login_page(request: Request, next: str = "/", unsaved: bool = False) -> Response:
    """Show the login form. ``next`` is the page to open afterwards, and ``unsaved`` says that an action was lost."""
    return page(request, "login", next=next, unsaved=unsaved, name="")


@router.post("/login")
def log_in(
    request: Request,
    site: SiteDep,
    name: FormText = "",
    password: FormText = "",
    next: FormText = "/",
    unsaved: Annotated[bool, Form()] = False,
) -> Response:
    """Start a session and redirect to ``next``, or show the form again with the reason for the refusal."""
    back = local_page(next) or "/"
    response = after(back, "unsaved") if unsaved else RedirectResponse(back, 303)
    try:
        known = _check_password(request, site, name, password)
        with site.writing.begin() as tx:
            return with_session(response, request, site, tx, _unchanged(tx, known))
    except _LoginRefusedError as error:
        return page(request, "login", status=error.status, next=next, unsaved=unsaved, name=name, error=str(error))


def _check_password(request: Request, site: Site, name: str, password: str) -> UserRow:
    """Return the user whose password this is. Raises :class:`_LoginRefusedError` if it is wrong, or throttled."""
    address = request.state.address
    key = accounts.digest(accounts.user_name(name))
    wait_s = site.throttle.wait_s(address, key)
    if wait_s:
        raise _LoginRefusedError(429, f"too many attempts. Try again in {wait_s} seconds")
    with site.reading.begin() as tx:
        user = accounts.find_user(tx, name)
    is_right = accounts.is_password(password, user.password_hash if user else None)
    if user and is_right:
        site.throttle.forgive(address, key)
        return user
    with site.writing.begin() as tx:  # An unknown name is left out, since it may be a password.
        tx.record("login failed", None, f"{user.name if user else 'unknown user'}, from {address}", actor="console")
    raise _LoginRefusedError(401, "the name or the password is wrong")


def _unchanged(tx: Transaction, known: UserRow) -> UserRow:
    """The password may have been replaced while it was being checked."""
    user = accounts.find_user(tx, known.name)
    if not user or user.password_hash != known.password_hash:
        raise _LoginRefusedError(401, "the name or the password is wrong")
    return user


def with_session(response: Response, request: Request, site: Site, tx: Transaction, user: UserRow) -> Response:
    """Start a session for ``user``, and return ``response`` with its cookie."""
    console = site.settings.console
    secret = accounts.start_session(tx, user, console, address=request.state.address)
    response.set_cookie(cookie_name(console), secret, httponly=True, secure=console.address.startswith("https"))
    return response


def _new_hash(password: str, again: str) -> str:
    if password != again:
        raise MmgaError("the two passwords differ")
    return accounts.hash_password(password)


@router.post("/logout")
def log_out(site: SiteDep, me: ReaderDep) -> Response:
    """End the caller's session."""
    with site.writing.begin() as tx:
        tx.execute(delete(CredentialRow).filter_by(digest=accounts.digest(me.session or "")))
        tx.record("logged out", None, actor=me.actor)
    return RedirectResponse("/login", 303)


@router.get("/welcome")
def welcome_page(request: Request, user: str = "") -> Response:
    """Show the form that a one-time link opens."""
    return page(
        request, "welcome", user=user if re.fullmatch(r"[\w.@-]{1,64}", user) else "", code="", used=_LINK_EXPIRED
    )


@router.post("/welcome/check", status_code=204)
def check_link(site: SiteDep, code: FormText = "") -> None:
    """Answer 403 to a used or expired code. The form's script asks, since the server never sees a link's code."""
    with site.reading.begin() as tx:
        _link_owner(tx, code)


def _link_owner(tx: Transaction, code: str) -> UserRow:
    link = accounts.find_credential(tx, code.strip(), PassKind.LINK)
    if not link:
        raise HTTPException(403, _LINK_EXPIRED)
    return link.user


@router.post("/welcome")
def welcome(
    request: Request,
    site: SiteDep,
    code: FormText = "",
    user: FormText = "",
    password: FormText = "",
    again: FormText = "",
) -> Response:
    """Set a password with a one-time link's code, and start a session. Answers 403 to a used or expired code.

    It is never throttled, so a user can get in while someone else guesses at their password.
    """
    with site.reading.begin() as tx:
        _link_owner(tx, code)
    try:
        password_hash = _new_hash(password, again)
    except MmgaError as error:
        return page(request, "welcome", status=422, user=user, code=code, used=_LINK_EXPIRED, error=str(error))
    with site.writing.begin() as tx:
        row = _link_owner(tx, code)
        accounts.set_password(tx, row, password_hash)
        site.throttle.forgive(request.state.address, accounts.digest(row.name))
        return with_session(RedirectResponse("/#", 303), request, site, tx, row)


@router.get("/account")
def account_page(request: Request, site: SiteDep, me: ReaderDep) -> Response:
    """Show the form to change a password, unless the provider of single sign-on has it."""
    with site.reading.begin() as tx:
        user = accounts.find_user(tx, me.name)
    return page(request, "account", is_local=not (user and user.subject))


@router.post("/account")
def change_password(
    request: Request, site: SiteDep, me: ReaderDep, old: FormText = "", password: FormText = "", again: FormText = ""
) -> Response:
    """Replace the caller's password, given the old one. Their other sessions end."""
    try:
        known = _check_password(request, site, me.name, old)
        password_hash = _new_hash(password, again)
        with site.writing.begin() as tx:
            user = _unchanged(tx, known)
            accounts.set_password(tx, user, password_hash)
            return with_session(after("/account", "password"), request, site, tx, user)
    except MmgaError as error:
        return page(request, "account", status=getattr(error, "status", 422), is_local=True, error=str(error))


@router.get("/access")
def access_page(request: Request, site: SiteDep, me: AdminDep, new: str = "") -> Response:
    """List the users and tokens. ``new`` is the key of a link or token that was just made."""
    return _access(request, site, me, new=new)


def _access(request: Request, site: Site, me: Caller, *, new: str = "", error: str | None = None) -> Response:
    with site.reading.begin() as tx:
        return page(
            request,
            "access",
            status=409 if error else 200,
            error=error,
            users=accounts.users(tx),
            tokens=accounts.tokens(tx),
            secret=request.app.state.new_secrets.find(tx, new, me.session),
            had_secret=bool(new),
            hours=accounts.LINK_HOURS,
            minutes=SHOWN_MINUTES,
        )


AccessChange = Literal["add user", "link", "role", "remove user", "add token", "remove token"]


@router.post("/access")
def change_access(
    request: Request,
    site: SiteDep,
    me: AdminDep,
    change: Annotated[AccessChange, Form()],
    name: FormText = "",
    role: Annotated[Role, Form()] = Role.READER,
    full_name: FormText = "",
) -> Response:
    """Add, change or remove a user or a token, and redirect to the page that shows the result."""
    try:
        with site.writing.begin() as tx:
            secret = _change(tx, site, me, change, name, role)
            if change == "add user" and full_name.strip():
                accounts.set_full_name(tx, name, full_name, actor=me.actor)
    except MmgaError as error:
        return _access(request, site, me, error=str(error))
    if secret:
        key = request.app.state.new_secrets.keep(NewSecret(name, change == "add token", secret, me.session, tx.now))
        return RedirectResponse(f"/access?new={key}", 303)
    return after("/access", "changed")


def _change(tx: Transaction, site: Site, me: Caller, change: AccessChange, name: str, role: Role) -> str | None:
    """Make the change, and return the new link or token if there is one."""
    if not me.session:
        raise HTTPException(403, "a token cannot manage users or tokens")
    if change == "add token":
        return accounts.add_token(tx, name, role, actor=me.actor)
    if role is Role.SENDER:
        raise MmgaError("only a token can be a sender")
    if change in ("add user", "link"):
        user = accounts.get_user(tx, name) if change == "link" else accounts.add_user(tx, name, role, actor=me.actor)
        return accounts.new_link(tx, user, site.settings.console, actor=me.actor)
    if change == "role":
        accounts.set_role(tx, name, role, actor=me.actor)
    elif change == "remove user":
        accounts.remove_user(tx, name, actor=me.actor)
    else:
        accounts.remove_token(tx, name, actor=me.actor)
    return None
