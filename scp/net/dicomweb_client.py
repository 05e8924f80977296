"""A DICOMweb client for STOW-RS, QIDO-RS and WADO-RS."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
from dicomweb_client import DICOMwebClient
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from mmga.conf.destinations import DicomwebDestination
from mmga.conf.schema import Timing
from mmga.scp.net import access_token
from mmga.scp.net.errors import FailureCause, PeerError, PeerUnreachableError

_UNAVAILABLE = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_CAUSES: dict[int, FailureCause] = {
    HTTPStatus.UNAUTHORIZED: FailureCause.LOGIN_FAILED,
    HTTPStatus.FORBIDDEN: FailureCause.LOGIN_FAILED,
    HTTPStatus.BAD_GATEWAY: FailureCause.NO_ANSWER,
    HTTPStatus.GATEWAY_TIMEOUT: FailureCause.NO_ANSWER,
    HTTPStatus.INSUFFICIENT_STORAGE: FailureCause.FULL,
}
_UNCHUNKED_BYTES = 1 << 40
"""Some gateways refuse chunked requests."""


@contextmanager
def open_client(
    peer: DicomwebDestination, timing: Timing, *, chunk_bytes: int = _UNCHUNKED_BYTES
) -> Iterator[DICOMwebClient]:
    """A client for ``peer``. A request larger than ``chunk_bytes`` is sent in chunks.

    A failure in the block is raised as :class:`PeerError` or :class:`PeerUnreachableError`, in our own words, since
    the libraries' may quote a response or a credential.
    """
    where = urlsplit(peer.url).netloc
    timeout = (timing.connect_timeout_s, timing.idle_timeout_s)
    if peer.trusted_certificates and not peer.trusted_certificates.exists():
        raise PeerError(f"trusted_certificates {peer.trusted_certificates} does not exist")
    access_token.current(peer, timeout=timeout)  # If there is none, the caller learns it before anything is sent.
    with _Session(peer, timeout) as session:
        client = DICOMwebClient(peer.url, session, chunk_size=chunk_bytes, timeout=timeout, permissive_uid=True)
        client.set_http_retry_params(retry=False)  # The caller does that.
        try:
            yield client
        except requests.HTTPError as error:
            assert error.response is not None, "raise_for_status gives it"
            raise _refusal(error.response) from None
        except requests.TooManyRedirects:
            raise PeerError("it redirects elsewhere: set url to the service's own address") from None
        except requests.exceptions.SSLError:
            raise PeerError(f"no TLS with {where}: its certificate must be trusted, and name it") from None
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError) as error:
            kind = PeerUnreachableError if never_connected(error) else PeerError
            raise kind(f"no connection with {where}, or it broke off", FailureCause.NO_ANSWER) from None
        except requests.Timeout:
            raise PeerError("it did not answer in time", FailureCause.NO_ANSWER) from None
        except ValueError:
            raise PeerError("its answer is not DICOMweb") from None


def _refusal(response: requests.Response) -> PeerError:
    message = f"it answered with HTTP status {response.status_code}"
    if response.status_code not in _UNAVAILABLE:
        return PeerError(message, _CAUSES.get(response.status_code, FailureCause.REFUSED))
    retry_after_s = 0.0
    with suppress(InvalidHeader, ValueError, OverflowError):
        retry_after_s = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    return PeerUnreachableError(message, FailureCause.BUSY, retry_after_s=retry_after_s)


class _Session(requests.Session):
    """Images and credentials go to the url alone: through no proxy of the environment's, and after no redirect."""

    def __init__(self, peer: DicomwebDestination, timeout: tuple[float, float]) -> None:
        super().__init__()
        self._peer = peer
        self._timeout = timeout
        self.trust_env = False
        self.max_redirects = 0
        self.verify = str(peer.trusted_certificates) if peer.trusted_certificates else True
        self.headers["Accept"] = "application/dicom+json"
        self.hooks["response"].append(_bare_media_type)
        if peer.username and peer.password is not None:
            self.auth = requests.auth.HTTPBasicAuth(peer.username.encode(), peer.password.get_secret_value().encode())

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        # A wildcard needs no escape in a query, and Orthanc 1.10 matches nothing to an escaped one.
        request.url = str(request.url).replace("%2A", "*")
        prepared = super().prepare_request(request)
        prepared.headers.pop("Host", None)  # dicomweb-client's lacks the port.
        return prepared

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """If the token is refused and a new one can be had, ask once more."""
        token = access_token.current(self._peer, timeout=self._timeout)
        if not token:
            return super().send(request, **options)
        request.headers["Authorization"] = f"Bearer {token}"
        response = super().send(request, **options)
        if response.status_code != HTTPStatus.UNAUTHORIZED:
            return response
        access_token.forget(self._peer)
        renewed = access_token.current(self._peer, timeout=self._timeout)
        if renewed == token:
            return response
        response.close()
        request.headers["Authorization"] = f"Bearer {renewed}"
        return super().send(request, **options)


def _bare_media_type(response: requests.Response, **options: Any) -> None:
    """dicomweb-client passes over an answer whose type has a charset."""
    media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if not media_type.startswith("multipart/"):  # That needs its boundary.
        response.headers["Content-Type"] = media_type


def never_connected(error: requests.RequestException) -> bool:
    """Whether the request failed before anything was sent.

    urllib3 wraps a failure to connect in an error with a ``reason``, and leaves a broken exchange bare.
    """
    return not isinstance(error, requests.exceptions.SSLError) and any(hasattr(each, "reason") for each in error.args)
