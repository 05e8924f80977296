"""Single sign-on: send the browser to the provider, and start a session when it comes back."""

import hmac
import secrets
from urllib.parse import quote, unquote

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from mmga.admin.console.access import accounts, oidc
from mmga.admin.console.access.auth_middleware import cookie_name
from mmga.admin.console.access.pages import with_session
from mmga.admin.console.web.dependencies import Site, SiteDep
from mmga.admin.console.web.rendering import local_page, page
from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.conf.sso import SingleSignOn

router = APIRouter(include_in_schema=False)
_CALLBACK = "/login/sso/callback"
_ATTEMPT_S = 600


@router.get("/login/sso")
def start_sign_on(request: Request, site: SiteDep, next: str = "/") -> Response:
    """Redirect to the provider. ``next`` is the page to open afterwards."""
    console = site.settings.console
    attempt = oidc.Attempt(secrets.token_urlsafe(32))
    try:
        url = oidc.login_url(_configured(site), attempt, redirect_uri=console.address + _CALLBACK)
    except oidc.ProviderError as error:
        return _provider_failed(request, error, next)
    response = RedirectResponse(url, 303)
    kept = f"{attempt.secret}.{quote(next, safe='')}"
    is_secure = console.address.startswith("https")
    response.set_cookie(_attempt_cookie(site), kept, max_age=_ATTEMPT_S, httponly=True, secure=is_secure)
    return response


@router.get(_CALLBACK)
def finish_sign_on(request: Request, site: SiteDep, state: str = "", code: str = "") -> Response:
    """Start a session for the user whom the provider names, or show the login form with the reason for a refusal."""
    sso = _configured(site)
    console = site.settings.console
    secret, _, quoted_next = request.cookies.get(_attempt_cookie(site), "").partition(".")
    attempt = oidc.Attempt(secret)
    back = local_page(unquote(quoted_next)) or "/"
    if not secret or not hmac.compare_digest(state.encode(), attempt.state.encode()):
        reason = f"this login took too long, or did not start in this browser at {console.address}. Try again"
        return _refusal(request, 400, reason, back)
    if not code:
        return _refusal(request, 403, "the provider refused the login, or you cancelled it", back)
    try:
        person = oidc.identify(sso, attempt, code, redirect_uri=console.address + _CALLBACK)
    except oidc.ProviderError as error:
        return _provider_failed(request, error, back)
    response = _admit(request, site, sso, person, back)
    response.delete_cookie(_attempt_cookie(site), secure=console.address.startswith("https"))
    return response


def _admit(request: Request, site: Site, sso: SingleSignOn, person: oidc.SignedOnUser, back: str) -> Response:
    with site.writing.begin() as tx:
        try:
            user = accounts.sign_on(tx, person.subject, person.name, sso.role_for(person.groups))
        except MmgaError as error:
            detail = f"{person.name[:64]!r} by single sign-on, from {request.state.address}: {error}"
            tx.record("login failed", None, detail, actor="console")
            return _refusal(request, 403, str(error), back)
        return with_session(RedirectResponse(back, 303), request, site, tx, user)


def _configured(site: Site) -> SingleSignOn:
    if not site.settings.sso:
        raise HTTPException(404, "single sign-on is not set up")
    return site.settings.sso


def _attempt_cookie(site: Site) -> str:
    return f"{cookie_name(site.settings.console)}-sso"


def _provider_failed(request: Request, error: oidc.ProviderError, back: str) -> Response:
    logs.warning("single sign-on failed", reason=str(error))
    return _refusal(request, 502, f"{error}. A local user can still log in below", back)


def _refusal(request: Request, status: int, reason: str, back: str) -> Response:
    return page(request, "login", status=status, next=back, unsaved=False, name="", error=reason)
