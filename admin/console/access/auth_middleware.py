"""The checks before every route. A path needs a login unless it is listed here as open."""

import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from sqlalchemy import update
from starlette.middleware.base import RequestResponseEndpoint

from mmga.admin.console.access import accounts
from mmga.admin.console.web.dependencies import Caller, Site
from mmga.admin.console.web.rendering import is_for_program, referring_page, refusal
from mmga.common import logs
from mmga.conf.console import Console
from mmga.scp.ledger.console_tables import CredentialRow, PassKind

_FOR_MONITORS = ("/healthz", "/metrics")
_OPEN = ("/login", "/login/sso", "/login/sso/callback", "/welcome", "/welcome/check")
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_LONGEST_BODY = 16_384
_LONGEST_TABLE = 4 * 2**20
_RENEW_AFTER_S = 60
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def cookie_name(console: Console) -> str:
    """Return the name of the session cookie. It holds the port, because browsers share cookies among a host's ports."""
    prefix = "__Host-" if console.address.startswith("https") else ""
    return f"{prefix}mmga-{console.port}"


async def authenticate(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """Check a request, pass it to its route, and add the security headers to the response.

    Sets ``request.state.caller``. A refusal or an unexpected error becomes a response, and is not raised.
    """
    request.state.caller = None
    try:
        response = await _admit(request) or await call_next(request)
    except HTTPException as error:
        response = refusal(request, error.status_code, error.detail, error.headers)
    except Exception:
        logs.failure("console request failed", route=getattr(request.scope.get("route"), "path", None))
        response = refusal(request, 500, "something went wrong, and the node's log says where")
    own_policy = response.headers.get("Content-Security-Policy")
    response.headers.update(_HEADERS | ({"Content-Security-Policy": own_policy} if own_policy else {}))
    return response


async def _admit(request: Request) -> Response | None:
    """Return None if the request may go on, or a redirect to the login page. Raises any other refusal."""
    site: Site = request.app.state.site
    path = request.scope["path"]
    console = site.settings.console
    if path in _FOR_MONITORS:
        return None
    request.state.address = _address(request, console)
    _check_host(request, console)
    may_write = request.method not in ("GET", "HEAD")
    if may_write:
        _check_origin(request, console)
    caller = None
    if path not in _OPEN and not path.startswith("/static/"):
        caller = request.state.caller = await run_in_threadpool(_identify, request, site)
        if not caller:
            return _to_login(request, may_write=may_write)
    is_upload_by_token = caller is not None and not caller.session and path.startswith("/dicom-web/")
    if may_write and not is_upload_by_token:
        longest = _LONGEST_TABLE if caller and caller.is_admin and path == "/validation" else _LONGEST_BODY
        if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > longest:
            raise HTTPException(413, f"the request must state its length, of at most {longest} bytes")
        if caller and caller.session:
            await _check_csrf(request, caller)
    return None


def _to_login(request: Request, *, may_write: bool) -> Response:
    """Send a person to the login page, and from there back to the page that they were on. A program gets a 401."""
    path = request.scope["path"]
    is_download = is_for_program(request) and request.headers.get("sec-fetch-mode") == "navigate"
    if is_for_program(request) and not is_download:
        raise HTTPException(401, "this needs a login or a token", {"WWW-Authenticate": "Bearer"})
    here = f"{path}?{request.url.query}".rstrip("?")
    query = {"next": (referring_page(request) if may_write or is_download else here) or "/"}
    if may_write and path != "/logout":
        query["unsaved"] = "true"
    return RedirectResponse("/login" if query == {"next": "/"} else f"/login?{urlencode(query)}", 303)


def _address(request: Request, console: Console) -> str:
    """Return the client's address. X-Forwarded-For counts only from the declared proxy, and only its last entry."""
    peer = request.client.host if request.client else ""
    if console.proxy and ipaddress.ip_address(peer) in ipaddress.ip_network(console.proxy, strict=False):
        with suppress(ValueError):
            forwarded = ",".join(request.headers.getlist("x-forwarded-for"))
            return str(ipaddress.ip_address(forwarded.rpartition(",")[2].strip()))
    elif not (console.on_loopback or console.certificate):
        raise HTTPException(403, f"the console answers only through its proxy, at {console.address}")
    return peer


def _check_host(request: Request, console: Console) -> None:
    """Refuse a Host header that is not ours, to prevent DNS rebinding."""
    names = (*_LOOPBACK_NAMES, console.host.lower(), urlsplit(console.address).hostname)
    with suppress(ValueError):
        if urlsplit(f"//{request.headers.get('host', '')}").hostname in names:
            return
    raise HTTPException(400, "the console does not go by this host name: see console.url")


def _check_origin(request: Request, console: Console) -> None:
    """This also guards the login, which has no session to tie a form to."""
    ours = (None, console.address, f"{request.scope['scheme']}://{request.headers['host']}")
    if request.headers.get("origin") not in ours:
        raise HTTPException(403, "the request came from another site")


async def _check_csrf(request: Request, caller: Caller) -> None:
    given = request.headers.get("x-csrf-token")
    if not given:
        await request.body()  # Once it is read whole, the route can read it again.
        async with request.form() as form:
            given = str(form.get("csrf", ""))
    if not hmac.compare_digest(given.encode(), caller.csrf.encode()):
        raise HTTPException(403, "nothing was saved, as the form is of an earlier session: load its page again")


def _identify(request: Request, site: Site) -> Caller | None:
    console = site.settings.console
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    with site.reading.begin() as tx:
        token = accounts.find_token(tx, secret.strip()) if scheme.lower() == "bearer" else None
        if token:
            return Caller(token.name, token.role, f"token {token.name}")
        secret = request.cookies.get(cookie_name(console), "")
        session = accounts.find_credential(tx, secret, PassKind.SESSION)
        if not session:
            return None
    ends_at = min(tx.now + console.idle_minutes * 60, session.created_at + accounts.SESSION_HOURS * 3600)
    is_person = "x-unattended" not in request.headers  # A page that refreshes itself keeps no session alive.
    if is_person and ends_at > session.expires_at + _RENEW_AFTER_S:
        with site.writing.begin() as tx:
            tx.execute(update(CredentialRow).filter_by(digest=session.digest).values(expires_at=ends_at))
    return Caller(session.user.name, session.user.role, accounts.actor_of(session.user), secret)
