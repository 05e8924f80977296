"""A DICOMweb client for STOW-RS, QIDO-RS and WADO-RS."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
from dicomweb_client import DICOMwebClient

from mmga.conf.destinations import DicomwebDestination
from mmga.conf.schema import Timing
from mmga.scp.net.errors import PeerError, PeerUnreachableError

_UNAVAILABLE = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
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
    with _session(peer) as session:
        client = DICOMwebClient(peer.url, session, chunk_size=chunk_bytes, timeout=timeout, permissive_uid=True)
        client.set_http_retry_params(retry=False)  # The caller does that.
        try:
            yield client
        except requests.HTTPError as error:
            status = error.response.status_code if error.response is not None else None
            kind = PeerUnreachableError if status in _UNAVAILABLE else PeerError
            raise kind(f"it answered with HTTP status {status}") from None
        except requests.TooManyRedirects:
            raise PeerError("it redirects elsewhere: set url to the service's own address") from None
        except requests.exceptions.SSLError:
            raise PeerError(f"no TLS with {where}: its certificate must be trusted, and name it") from None
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError) as error:
            kind = PeerUnreachableError if never_connected(error) else PeerError
            raise kind(f"no connection with {where}, or it broke off") from None
        except requests.Timeout:
            raise PeerError("it did not answer in time") from None
        except ValueError:
            raise PeerError("its answer is not DICOMweb") from None


class _Session(requests.Session):
    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """A wildcard needs no escape in a query, and Orthanc 1.10 matches nothing to an escaped one."""
        request.url = str(request.url).replace("%2A", "*")
        return super().prepare_request(request)


def _session(peer: DicomwebDestination) -> requests.Session:
    """Images and credentials go to the url alone: through no proxy of the environment's, and after no redirect."""
    session = _Session()
    session.trust_env = False
    session.max_redirects = 0
    session.verify = str(peer.trusted_certificates) if peer.trusted_certificates else True
    session.headers["Accept"] = "application/dicom+json"
    session.hooks["response"].append(_bare_media_type)
    if peer.token:
        session.headers["Authorization"] = f"Bearer {peer.token.get_secret_value()}"
    elif peer.username and peer.password is not None:
        credentials = peer.username.encode(), peer.password.get_secret_value().encode()
        session.auth = requests.auth.HTTPBasicAuth(*credentials)
    return session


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
