"""Where reports go: one table for each kind of destination."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, model_validator

from mmga.conf.values import AETitle, AnyCase, Host, LocalPath, OneOrMore, Port, Table, Text

Extra = Literal["gsps", "kos", "seg"]
ObjectKind = Literal["sr", "sc", Extra]
_Verdict = Literal["flagged", "not_flagged", "not_assessed"]
_PeerPort = Annotated[Port, Field(ge=1)]


def _can_withdraw(objects: tuple[ObjectKind, ...]) -> tuple[ObjectKind, ...]:
    if not {"sr", "sc"} & set(objects):
        raise ValueError('should include "sr" or "sc", since no other object can withdraw a flag')
    return objects


def _url(value: str) -> str:
    try:
        parts = urlsplit(value)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or parts.query or parts.fragment or " " in value:
        raise ValueError('should be the service\'s root, such as "https://pacs.example/dicom-web"')
    if "@" in parts.netloc:
        raise ValueError("should hold no credentials: use the keys username and password")
    return value.rstrip("/")


def _token(value: SecretStr) -> SecretStr:
    token = value.get_secret_value().strip().removeprefix("Bearer ")
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("should be one line of ASCII characters")
    return SecretStr(token)


class _DestinationTable(Table):
    verdicts: Annotated[tuple[Annotated[_Verdict, AnyCase], ...], OneOrMore] = (
        "flagged",
        "not_flagged",
        "not_assessed",
    )


class _DicomDestinationTable(_DestinationTable):
    """One that takes DICOM objects."""

    objects: Annotated[tuple[Annotated[ObjectKind, AnyCase], ...], OneOrMore, AfterValidator(_can_withdraw)] = (
        "sr",
        "sc",
    )


class DimseDestination(_DicomDestinationTable):
    name: Text = "pacs"
    kind: Annotated[Literal["dimse"], AnyCase] = "dimse"
    ae_title: AETitle
    host: Host
    port: _PeerPort
    tls: bool = False
    storage_commitment: bool = False


class FolderDestination(_DicomDestinationTable):
    name: Text = "folder"
    kind: Annotated[Literal["folder"], AnyCase] = "folder"
    path: LocalPath


class DicomwebDestination(_DicomDestinationTable):
    name: Text = "dicomweb"
    kind: Annotated[Literal["dicomweb"], AnyCase] = "dicomweb"
    url: Annotated[Text, AfterValidator(_url)]
    username: Text | None = None
    password: SecretStr | None = None
    token: Annotated[SecretStr, AfterValidator(_token)] | None = None
    trusted_certificates: LocalPath | None = None

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password go together")
        if self.token and self.username:
            raise ValueError("give a token, or a username with a password, and not both")
        if self.trusted_certificates and urlsplit(self.url).scheme != "https":
            raise ValueError("trusted_certificates needs a url that starts with https://")
        return self


class Hl7Destination(_DestinationTable):
    name: Text = "hl7"
    kind: Annotated[Literal["hl7"], AnyCase] = "hl7"
    host: Host
    port: _PeerPort
    tls: bool = False
    sending_facility: str = ""
    receiving_application: str = ""
    receiving_facility: str = ""


Destination = DimseDestination | FolderDestination | DicomwebDestination | Hl7Destination
_KINDS: dict[str, type[Destination]] = {
    "dimse": DimseDestination,
    "dicomweb": DicomwebDestination,
    "hl7": Hl7Destination,
    "folder": FolderDestination,
}


def parse_destination(value: Any, info: ValidationInfo) -> Destination:
    """Validate one ``[[destinations]]`` entry as the table of its ``kind``. Raises :class:`ValueError`."""
    if isinstance(value, Destination):
        return value
    typed = value.get("kind", "dimse") if isinstance(value, dict) else "dimse"
    kind = str(typed).strip().lower()
    if kind not in _KINDS:
        raise ValueError(f'kind = {kind!r} is not supported: use "dimse", "dicomweb", "hl7" or "folder"')
    return _KINDS[kind].model_validate(value, context=info.context)
