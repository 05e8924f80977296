"""The kinds of value that a config file holds, read as people type them."""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    ValidationInfo,
)

WILDCARD = "*"


class Table(BaseModel):
    """A table of the config file: frozen, and with no unknown key."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)


def _one_or_more(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return [value]
    if not value:
        raise ValueError("should list at least one")
    return value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _ae_title(value: str) -> str:
    if not (0 < len(value) <= 16 and value.isascii() and value.isprintable() and "\\" not in value):
        raise ValueError("should be 1 to 16 ASCII characters, with no backslash")
    return value


def _host(value: str) -> str:
    if ":" in value or "/" in value or " " in value:
        try:
            ipaddress.IPv6Address(value)
        except ValueError:
            raise ValueError("should be a host name or an IP address alone, with no port or scheme") from None
    return value


def _network(value: str) -> str:
    if value != WILDCARD:
        try:
            ipaddress.ip_network(value, strict=False)
        except ValueError:
            raise ValueError('should be an IP address, a range such as "10.1.2.0/24", or "*"') from None
    return value


def _path(value: Any, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip() or not str(value).isprintable():
        raise ValueError("should be a path")
    try:
        path = Path(str(value).strip()).expanduser()
    except RuntimeError:
        raise ValueError("starts with a home folder that does not exist") from None
    return Path(info.context or "", path).absolute()


def parse_operating_point(value: Any) -> Literal["A", "B", "C"] | float:
    """Read "A", "b" or 0.4 as an operating point, or raise :class:`ValueError`."""
    text = str(value).strip().upper()
    for name in ("A", "B", "C"):
        if text == name:
            return name
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise ValueError("should be A, B, C or a number between 0 and 1")


AnyCase = BeforeValidator(_lower)
OneOrMore = BeforeValidator(_one_or_more)
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
AETitle = Annotated[Text, AfterValidator(_ae_title)]
Host = Annotated[Text, AfterValidator(_host)]
IpNetwork = Annotated[Text, AfterValidator(_network)]
Port = Annotated[int, Field(ge=0, le=65535), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
Amount = Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Span = Annotated[float, Field(gt=0, le=1e6, allow_inf_nan=False), BeforeValidator(_not_boolean)]
LocalPath = Annotated[Path, PlainValidator(_path)]
"""Relative to the folder given as the validation's context: that of the config file."""
OperatingPoint = Annotated[Literal["A", "B", "C"] | float, PlainValidator(parse_operating_point)]


def is_loopback(host: str) -> bool:
    """Return whether a host name or address means this machine only."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
