"""The table ``[cluster]``: the ledger on PostgreSQL, and workers on other machines."""

import re
from typing import Annotated, Self
from urllib.parse import quote, unquote, urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from mmga.conf.values import LocalPath, Span, Table

_URL = re.compile(r"(?P<scheme>\w+)(?:\+\w+)?://(?:(?P<user>[^:/?]*)(?::(?P<password>.*))?@)?(?P<rest>[^@\s#]*)")


def _normal(value: SecretStr, schemes: dict[str, str], rest: str, example: str) -> SecretStr:
    """Libraries split a password with ``@``, ``/`` or ``#`` in different places, and then quote it as the host."""
    text = value.get_secret_value().strip()
    wrong = ValueError(f'should be a URL such as "{example}"')
    if re.search(r"[?&]password=", text):
        raise ValueError(f'should have its password before the host, as in "{example}"')
    found = _URL.fullmatch(text)
    if not (found and found["scheme"].lower() in schemes and re.fullmatch(rest, found["rest"])):
        raise wrong
    try:
        if urlsplit(f"//{found['rest']}").port == 0:
            raise wrong
    except ValueError:
        raise wrong from None
    user = quote(unquote(found["user"] or ""), safe="")
    password = quote(unquote(found["password"] or ""), safe="")
    login = f"{user}:{password}" if password else user
    place = f"{login}@{found['rest']}" if login else found["rest"]
    return SecretStr(f"{schemes[found['scheme'].lower()]}://{place}")


def _database(value: SecretStr) -> SecretStr:
    schemes = dict.fromkeys(("postgresql", "postgres"), "postgresql")
    return _normal(value, schemes, r"[^/?]*/[^/?]+(\?.*)?", "postgresql://mmga:PASSWORD@db.example/mmga")


def _broker(value: SecretStr) -> SecretStr:
    schemes = {"redis": "redis", "rediss": "rediss"}
    return _normal(value, schemes, r"[^/?;]+(/\d*)?", "redis://:PASSWORD@broker.example:6379/0")


def shown(url: SecretStr) -> str:
    """The URL without its login and its options, for messages."""
    parts = urlsplit(url.get_secret_value())
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class Cluster(Table):
    """With no key set, the node keeps its ledger in SQLite and runs its own workers."""

    database_url: Annotated[SecretStr, AfterValidator(_database)] | None = None
    broker_url: Annotated[SecretStr, AfterValidator(_broker)] | None = None
    trusted_certificates: LocalPath | None = None
    worker_silence_s: Annotated[Span, Field(ge=3)] = 20

    @property
    def broker_has_tls(self) -> bool:
        return bool(self.broker_url and self.broker_url.get_secret_value().startswith("rediss:"))

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.trusted_certificates and not self.broker_has_tls:
            raise ValueError("trusted_certificates needs a broker_url that starts with rediss://")
        return self
