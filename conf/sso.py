"""The table ``[sso]``: single sign-on to the console, by OpenID Connect."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr

from mmga.common.roles import Role
from mmga.conf.values import LocalPath, OneOrMore, Table, Text, is_loopback

DISCOVERY_PATH = "/.well-known/openid-configuration"
_USER_ROLES = [role for role in Role if role is not Role.SENDER]


def _issuer(value: str) -> str:
    parts = urlsplit(value)
    is_private = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
    if not (is_private and parts.hostname) or parts.query or parts.fragment or parts.username:
        raise ValueError('should be the provider\'s https address, such as "https://login.example/realms/hospital"')
    return value.removesuffix(DISCOVERY_PATH)


def _user_role(value: str) -> Role:
    name = value.strip().lower()
    if name not in _USER_ROLES:
        raise ValueError(f"should be one of the roles {', '.join(_USER_ROLES)}")
    return Role(name)


def _not_empty(roles: dict[Role, tuple[str, ...]]) -> dict[Role, tuple[str, ...]]:
    if not roles:
        raise ValueError('should give the groups of at least one role, as roles.reader = ["radiology"]')
    return roles


_UserRole = Annotated[Role, BeforeValidator(_user_role)]
_Groups = Annotated[tuple[Text, ...], OneOrMore]


class SingleSignOn(Table):
    issuer: Annotated[Text, AfterValidator(_issuer)]
    client_id: Text
    client_secret: SecretStr
    roles: Annotated[dict[_UserRole, _Groups], AfterValidator(_not_empty)]
    """The provider's groups whose members get each role."""
    groups_claim: Text = "groups"
    name_claim: Text = "preferred_username"
    scope: Text = "openid profile"
    trusted_certificates: LocalPath | None = None

    def role_for(self, groups: list[str]) -> Role | None:
        """Return the strongest role that any of ``groups`` gives, or None. Admin is the strongest, and reader the
        weakest.
        """
        given = [role for role in Role if set(groups) & set(self.roles.get(role, ()))]
        return max(given, key=lambda role: (role is Role.ADMIN, role is not Role.READER), default=None)
