"""The provider's side of a single sign-on: the authorization code flow of OpenID Connect, with PKCE."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session

from mmga.admin.console.access import accounts
from mmga.common.errors import MmgaError
from mmga.conf.sso import DISCOVERY_PATH, SingleSignOn

_TIMEOUT_S = 10
_WRONG_CLIENT = "it does not accept sso.client_id and sso.client_secret"
_ADVICE = {
    "invalid_client": _WRONG_CLIENT,
    "unauthorized_client": _WRONG_CLIENT,
    "invalid_grant": "it no longer accepts this login. Try again",
    "mismatching_issuer": "it goes by another address than sso.issuer. Copy the `issuer` of its discovery document",
}
"""By the error's code. The provider's own words are never passed on."""


class ProviderError(MmgaError):
    """The provider is out of reach, or its answer cannot be trusted."""


@dataclass(frozen=True)
class SignedOnUser:
    """A person as the provider describes them."""

    subject: str
    """The issuer and the ``sub`` claim, which together never stand for anyone else."""
    name: str
    groups: list[str]


@dataclass(frozen=True)
class Attempt:
    """One browser's sign-on. All its values follow from one random secret, which that browser keeps in a cookie."""

    secret: str

    @property
    def state(self) -> str:
        return accounts.digest(f"state {self.secret}")

    @property
    def nonce(self) -> str:
        return accounts.digest(f"nonce {self.secret}")

    @property
    def code_verifier(self) -> str:
        return accounts.digest(f"verifier {self.secret}")


class _Client(OAuth2Mixin[requests.Response], OpenIDMixin, BaseApp[requests.Response]):
    client_cls = OAuth2Session


def login_url(sso: SingleSignOn, attempt: Attempt, *, redirect_uri: str) -> str:
    """Return the provider's page at which the user logs in. Raises :class:`ProviderError`."""
    with _client(sso) as client:
        made = client.create_authorization_url(
            redirect_uri, state=attempt.state, nonce=attempt.nonce, code_verifier=attempt.code_verifier
        )
    return str(made["url"])


def identify(sso: SingleSignOn, attempt: Attempt, code: str, *, redirect_uri: str) -> SignedOnUser:
    """Exchange the ``code`` that the browser brought back for the user's identity. Raises :class:`ProviderError`.

    Authlib checks the ID token's signature, issuer, audience, times and nonce.
    """
    with _client(sso) as client:
        token = client.fetch_access_token(redirect_uri, code=code, code_verifier=attempt.code_verifier)
        claims = client.parse_id_token(token, attempt.nonce, {"aud": {"essential": True, "values": [sso.client_id]}})
        if not claims:
            raise ProviderError("the provider sent no ID token: see that it allows this client the scope openid")
        values = dict(claims)
        is_complete = sso.name_claim in claims and sso.groups_claim in claims
        if not is_complete and "userinfo_endpoint" in client.server_metadata:
            values = {**client.userinfo(token={**token, "userinfo": claims}), **claims}
    name = values.get(sso.name_claim)
    if not isinstance(name, str):
        raise ProviderError(f"the provider sent no claim {sso.name_claim!r}: see sso.name_claim and sso.scope")
    groups = values.get(sso.groups_claim, [])
    listed = groups if isinstance(groups, list) else [groups]
    return SignedOnUser(f"{claims['iss']} {claims['sub']}", name, [str(group) for group in listed])


@contextmanager
def _client(sso: SingleSignOn) -> Iterator[_Client]:
    """Each use reads the provider's settings and keys anew, so it does not matter when they change."""
    scopes = dict.fromkeys(["openid", *sso.scope.split()])
    try:
        yield _Client(
            FrameworkIntegration("sso"),
            client_id=sso.client_id,
            client_secret=sso.client_secret.get_secret_value(),
            server_metadata_url=sso.issuer.rstrip("/") + DISCOVERY_PATH,
            client_kwargs={
                "scope": " ".join(scopes),
                "code_challenge_method": "S256",
                "default_timeout": _TIMEOUT_S,
                "trust_env": False,
                "verify": str(sso.trusted_certificates) if sso.trusted_certificates else True,
            },
        )
    except requests.exceptions.SSLError:
        raise ProviderError("the provider's certificate is not trusted: see sso.trusted_certificates") from None
    except (requests.ConnectionError, requests.Timeout):
        raise ProviderError("the provider is down or out of reach") from None
    except AuthlibBaseError as error:
        why = _ADVICE.get(error.error or "", "its answer is an error, or is not valid. Check its log, and both clocks")
        raise ProviderError(f"the provider did not confirm the login: {why}") from None
    except (requests.RequestException, ValueError, RuntimeError):
        raise ProviderError("the provider's answer is not one of OpenID Connect: see sso.issuer") from None
    except OSError:
        raise ProviderError("the file sso.trusted_certificates cannot be read") from None
