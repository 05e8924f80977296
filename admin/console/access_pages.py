"""Logging in and out, passwords, users and tokens."""

import re
from typing import Annotated, Literal

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import delete

from mmga.admin import accounts
from mmga.admin.console.guard import cookie_name
from mmga.admin.console.rendering import after, page
from mmga.admin.console.site import Admin, Caller, Here, Reader, Site
from mmga.conf.errors import MmgaError
from mmga.scp.ledger.console_tables import PassKind, PassRow, Role, UserRow
from mmga.scp.ledger.database import Transaction

router = APIRouter(include_in_schema=False)
Typed = Annotated[str, Form()]
_SPENT = "this link has been used, or has expired. An admin can make a new one, as can `mmga user link NAME`"


class _RefusedError(MmgaError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@router.get("/login")
def login_page(request: Request, next: str = "/") -> Response:
    return page(request, "login", next=next, name="")


@router.post("/login")
def log_in(request: Request, site: Here, name: Typed = "", password: Typed = "", next: Typed = "/") -> Response:
    try:
        known = _prove(request, site, name, password)
        with site.writing.begin() as ledger:
            response = RedirectResponse(next if re.fullmatch(r"(/[\w-]+)+", next, re.ASCII) else "/", 303)
            return _with_session(response, request, site, ledger, _unchanged(ledger, known))
    except _RefusedError as error:
        return page(request, "login", status=error.status, next=next, name=name, error=str(error))


def _prove(request: Request, site: Site, name: str, password: str) -> UserRow:
    address, key = request.state.address, accounts.digest(accounts.user_name(name))
    if wait_s := site.throttle.wait_s(address, key):
        raise _RefusedError(429, f"too many attempts. Try again in {wait_s} seconds")
    with site.reading.begin() as ledger:
        user = accounts.find_user(ledger, name)
    if accounts.is_password(password, user.password_hash if user else None) and user:
        site.throttle.forgive(address, key)
        return user
    with site.writing.begin() as ledger:  # An unknown name is left out, since it may be a password.
        ledger.record("login failed", None, f"{user.name if user else 'unknown user'}, from {address}", actor="console")
    raise _RefusedError(401, "the name or the password is wrong")


def _unchanged(ledger: Transaction, known: UserRow) -> UserRow:
    """The password may have been replaced while it was being checked."""
    if not (user := accounts.find_user(ledger, known.name)) or user.password_hash != known.password_hash:
        raise _RefusedError(401, "the name or the password is wrong")
    return user


def _with_session(response: Response, request: Request, site: Site, ledger: Transaction, user: UserRow) -> Response:
    console = site.settings.console
    secret = accounts.start_session(ledger, user, console, address=request.state.address)
    response.set_cookie(cookie_name(console), secret, httponly=True, secure=console.address.startswith("https"))
    return response


def _new_hash(password: str, again: str) -> str:
    if password != again:
        raise MmgaError("the two passwords differ")
    return accounts.hash_password(password)


@router.post("/logout")
def log_out(site: Here, me: Reader) -> Response:
    with site.writing.begin() as ledger:
        ledger.execute(delete(PassRow).filter_by(digest=accounts.digest(me.session or "")))
        ledger.record("logged out", None, actor=me.actor)
    return RedirectResponse("/login", 303)


@router.get("/welcome")
def welcome_page(request: Request, user: str = "") -> Response:
    return page(request, "welcome", user=user if re.fullmatch(r"[\w.@-]{1,64}", user) else "", code="")


@router.post("/welcome")
def welcome(
    request: Request, site: Here, code: Typed = "", user: Typed = "", password: Typed = "", again: Typed = ""
) -> Response:
    """It is never throttled, so it is the way in while someone else is guessing."""

    def owner(ledger: Transaction) -> UserRow:
        if not (link := accounts.find_pass(ledger, code.strip(), PassKind.LINK)):
            raise HTTPException(403, _SPENT)
        return link.user

    with site.reading.begin() as ledger:
        owner(ledger)
    try:
        password_hash = _new_hash(password, again)
    except MmgaError as error:
        return page(request, "welcome", status=422, user=user, code=code, error=str(error))
    with site.writing.begin() as ledger:
        accounts.set_password(ledger, row := owner(ledger), password_hash)
        site.throttle.forgive(request.state.address, accounts.digest(row.name))
        return _with_session(RedirectResponse("/#", 303), request, site, ledger, row)


@router.get("/account")
def account_page(request: Request, me: Reader) -> Response:
    return page(request, "account")


@router.post("/account")
def change_password(
    request: Request, site: Here, me: Reader, old: Typed = "", password: Typed = "", again: Typed = ""
) -> Response:
    try:
        known = _prove(request, site, me.name, old)
        password_hash = _new_hash(password, again)
        with site.writing.begin() as ledger:
            accounts.set_password(ledger, user := _unchanged(ledger, known), password_hash)
            return _with_session(after("/account", "password"), request, site, ledger, user)
    except MmgaError as error:
        return page(request, "account", status=getattr(error, "status", 422), error=str(error))


@router.get("/access")
def access_page(request: Request, site: Here, me: Admin) -> Response:
    return _access(request, site)


def _access(request: Request, site: Site, *, status: int = 200, **values: object) -> Response:
    with site.reading.begin() as ledger:
        shown = {"users": accounts.users(ledger), "tokens": accounts.tokens(ledger), "secret": None}
    return page(request, "access", status=status, **{"hours": accounts.LINK_HOURS, **shown, **values})


Change = Literal["add user", "link", "role", "remove user", "add token", "remove token"]


@router.post("/access")
def change_access(
    request: Request,
    site: Here,
    me: Admin,
    change: Annotated[Change, Form()],
    name: Typed = "",
    role: Annotated[Role, Form()] = Role.READER,
) -> Response:
    """A new link or token is shown in the answer itself, and nowhere again."""
    try:
        with site.writing.begin() as ledger:
            secret = _change(ledger, site, me, change, name, role)
    except MmgaError as error:
        return _access(request, site, status=409, error=str(error))
    if secret:
        return _access(request, site, secret=secret, owner=name, is_token=change == "add token")
    return after("/access", "changed")


def _change(ledger: Transaction, site: Site, me: Caller, change: Change, name: str, role: Role) -> str | None:
    if not me.session:
        raise HTTPException(403, "a token cannot manage users or tokens")
    if change == "add token":
        return accounts.add_token(ledger, name, role, actor=me.actor)
    if role is Role.SENDER:
        raise MmgaError("only a token can be a sender")
    if change in ("add user", "link"):
        user = (
            accounts.get_user(ledger, name)
            if change == "link"
            else accounts.add_user(ledger, name, role, actor=me.actor)
        )
        return accounts.new_link(ledger, user, site.settings.console, actor=me.actor)
    if change == "role":
        accounts.set_role(ledger, name, role, actor=me.actor)
    else:
        (accounts.remove_user if change == "remove user" else accounts.remove_token)(ledger, name, actor=me.actor)
    return None
