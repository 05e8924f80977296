"""Where reports go: one table for each kind of destination."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, model_validator

from mmga.conf.values import AETitle, AnyCase, Host, LocalPath, OneOrMore, Port, Table, Text, is_loopback

Extra = Literal["gsps", "kos", "seg"]
ObjectKind = Literal["sr", "sc", Extra]
_Verdict = Literal["flagged", "not_flagged", "not_assessed"]
_PeerPort = Annotated[Port, Field(ge=1)]


def _can_withdraw(objects: tuple[ObjectKind, ...]) -> tuple[ObjectKind, ...]:
    if not {"sr", "sc"} & set(objects):
        raise ValueError('should include "sr" or "sc", since no other object can withdraw a flag')
    return objects


def _url(value: str) -> str:
    return _http_address(value, 'the service\'s root, such as "https://pacs.example/dicom-web"').rstrip("/")


def _token_url(value: str) -> str:
    return _http_address(value, 'the token endpoint, such as "https://login.example/oauth2/token"')


def _http_address(value: str, meaning: str) -> str:
    try:
        parts = urlsplit(value)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or parts.query or parts.fragment or " " in value:
        raise ValueError(f"should be {meaning}")
    if "@" in parts.netloc:
        raise ValueError("should hold no credentials: use the keys username and password")
    return value


def _is_in_the_clear(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "http" and not is_loopback(parts.hostname or "")


def parse_token(text: str) -> str:
    """A bearer token as people paste it, less any "Bearer". Raises :class:`ValueError` if it cannot go in a header."""
    token = text.strip().removeprefix("Bearer ")
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("should be one line of ASCII characters")
    return token


def _token(value: SecretStr) -> SecretStr:
    return SecretStr(parse_token(value.get_secret_value()))


class _DestinationTable(Table):
    verdicts: Annotated[tuple[Annotated[_Verdict, AnyCase], ...], OneOrMore] = (
        "flagged",
        "not_flagged",
        "not_assessed",
    )
    after: Annotated[Literal["analysis", "signature"], AnyCase] = "analysis"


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
    token_file: LocalPath | None = None
    token_url: Annotated[Text, AfterValidator(_token_url)] | None = None
    client_id: Text | None = None
    client_secret: SecretStr | None = None
    scope: Text | None = None
    credentials_over_http: bool = False
    trusted_certificates: LocalPath | None = None

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password go together")
        oauth = (self.token_url, self.client_id, self.client_secret)
        if (any(oauth) or self.scope) and not all(oauth):
            raise ValueError("token_url, client_id and client_secret go together, and scope needs them")
        logins = [key for key in ("username", "token", "token_file", "token_url") if getattr(self, key)]
        if len(logins) > 1:
            raise ValueError(f"give only one login, and not both {logins[0]} and {logins[1]}")
        exposed = [key for key in ("url", "token_url") if _is_in_the_clear(getattr(self, key) or "")]
        if logins and exposed and not self.credentials_over_http:
            raise ValueError(
                f"{exposed[0]} starts with http://, so the credentials would cross the network unencrypted: "
                "use https://, or set credentials_over_http = true"
            )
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
