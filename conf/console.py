"""The table ``[console]``."""

from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from mmga.conf.values import WILDCARD, Host, IpNetwork, LocalPath, Port, Span, Table, Text, is_loopback

_EVERYWHERE = ("0.0.0.0", "::")


def _origin(value: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(value.lower())
        bare = parts.path in ("", "/") and not (parts.query or parts.fragment or parts.username)
        if parts.scheme == "https" and parts.hostname and parts.port != 0 and bare:
            return f"https://{parts.netloc.removesuffix(':443')}"
    raise ValueError('should be as "https://mmga.example" or "https://mmga.example:8443", with no path')


def _share(value: float) -> float:
    if not 0 < value < 1:
        raise ValueError("should be between 0 and 1, as 0.05 for 5%")
    return value


class Console(Table):
    enabled: bool = True
    host: Host = "127.0.0.1"
    port: Port = 8080
    url: Annotated[Text, AfterValidator(_origin)] | None = None
    certificate: LocalPath | None = None
    private_key: LocalPath | None = None
    proxy: IpNetwork | None = None
    idle_minutes: Annotated[Span, Field(ge=2)] = 60
    prevalence: Annotated[float, AfterValidator(_share)] = 0.05

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def address(self) -> str:
        """What a browser opens."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return self.url or f"{'https' if self.certificate else 'http'}://{host}:{self.port}"

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if bool(self.certificate) != bool(self.private_key):
            raise ValueError("certificate and private_key go together")
        if self.proxy == WILDCARD:
            raise ValueError('proxy should be the address of the proxy, or a range, and not "*"')
        if not (self.on_loopback or self.certificate or self.proxy):
            raise ValueError(
                f"host = {self.host!r} is beyond loopback, so it needs TLS: set certificate and private_key, "
                "or proxy to the address of a proxy that does the TLS"
            )
        if not self.url and (self.proxy or self.host in _EVERYWHERE):
            raise ValueError('url must give the address that browsers open, such as "https://mmga.example"')
        if self.url and not (self.certificate or self.proxy):
            raise ValueError("url is https, so it needs certificate and private_key, or proxy")
        return self
