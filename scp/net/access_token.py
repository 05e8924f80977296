"""The bearer token for a DICOMweb service: fixed, from a file, or by OAuth client credentials (RFC 6749 4.4)."""

import math
import time
from pathlib import Path
from typing import NamedTuple

import requests

from mmga.conf.destinations import DicomwebDestination, parse_token
from mmga.scp.net.errors import FailureCause, PeerError, PeerUnreachableError

_RENEW_EARLY_S = 60
_OAUTH_ERRORS = ("invalid_request", "invalid_client", "invalid_grant", "invalid_scope", "unauthorized_client")
"""Of the provider's words, only these are passed on."""


class _Grant(NamedTuple):
    token: str
    renew_at: float
    """By the monotonic clock."""


_grants: dict[DicomwebDestination, _Grant] = {}


def current(peer: DicomwebDestination, *, timeout: tuple[float, float]) -> str | None:
    """The token for the next request, or None if ``peer`` takes none. Raises :class:`PeerError` if none can be had."""
    if peer.token_file:
        return _read(peer.token_file)
    if peer.token_url:
        grant = _grants.get(peer)
        if not grant or time.monotonic() >= grant.renew_at:
            grant = _fetch(peer, timeout)
            _grants[peer] = grant
        return grant.token
    return peer.token.get_secret_value() if peer.token else None


def forget(peer: DicomwebDestination) -> None:
    """The service has refused the token, so the next request needs a new one."""
    _grants.pop(peer, None)


def _read(path: Path) -> str:
    try:
        return parse_token(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise PeerError(f"cannot read token_file {path}: {error.strerror}", FailureCause.LOGIN_FAILED) from None
    except ValueError:
        raise PeerError(f"token_file {path} should hold one line of ASCII", FailureCause.LOGIN_FAILED) from None


def _fetch(peer: DicomwebDestination, timeout: tuple[float, float]) -> _Grant:
    from authlib.common.errors import AuthlibBaseError
    from authlib.integrations.requests_client import OAuth2Session

    assert peer.client_secret, "the schema requires it with token_url"
    with OAuth2Session(peer.client_id, peer.client_secret.get_secret_value(), scope=peer.scope) as session:
        session.trust_env = False
        session.max_redirects = 0
        session.verify = str(peer.trusted_certificates) if peer.trusted_certificates else True
        try:
            answer = session.fetch_token(peer.token_url, grant_type="client_credentials", timeout=timeout)
            lifetime_s = float(answer.get("expires_in") or math.inf)
            return _Grant(parse_token(answer["access_token"]), time.monotonic() + lifetime_s - _RENEW_EARLY_S)
        except requests.exceptions.SSLError:
            why = "its certificate must be trusted, and name it"
        except (requests.ConnectionError, requests.Timeout, requests.HTTPError):
            raise PeerUnreachableError("token_url is down or out of reach") from None
        except AuthlibBaseError as error:
            why = f"it answered {error.error}" if error.error in _OAUTH_ERRORS else "it answered with an error"
        except (requests.RequestException, ValueError, KeyError, TypeError, AttributeError):
            why = "its answer holds none"
    raise PeerError(f"no token from token_url: {why}", FailureCause.LOGIN_FAILED)
