"""Reports by STOW-RS (PS3.18 section 10.5), an object to a request."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset
from pydicom.uid import generate_uid

from mmga.conf.destinations import DicomwebDestination
from mmga.conf.schema import Timing
from mmga.conf.settings import Settings
from mmga.scp.couriers.parcel import DeliveryError, Parcel, UnreachableError, store_each
from mmga.scp.messages import Status

_UNAVAILABLE = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_UNCHUNKED_BYTES = 1 << 40
"""Some gateways refuse chunked requests."""


class DicomwebCourier:
    def __init__(self, destination: DicomwebDestination, settings: Settings) -> None:
        self._destination, self._timing = destination, settings.timing

    def deliver(self, parcel: Parcel) -> None:
        with open_client(self._destination, self._timing) as client:

            def store(result: Dataset) -> int:
                had_left = parcel.has_left
                parcel.depart()
                try:
                    return _status(client.store_instances([result]), result.SOPInstanceUID)
                except requests.HTTPError as error:
                    if error.response is None or error.response.status_code != HTTPStatus.CONFLICT:
                        raise
                    with suppress(Exception):  # The body may be anything.
                        return _status(Dataset.from_json(error.response.json()), result.SOPInstanceUID)
                    raise
                except requests.ConnectionError as error:
                    if _never_connected(error):
                        parcel.has_left = had_left
                    raise

            store_each(parcel, store)

    def probe(self) -> str:
        """STOW-RS has no request that stores nothing, so this searches for a study that does not exist."""
        with open_client(self._destination, self._timing) as client:
            try:
                client.search_for_studies(limit=1, search_filters={"StudyInstanceUID": generate_uid(None)})
            except requests.HTTPError as error:
                unserved = (HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)
                if error.response is None or error.response.status_code not in unserved:
                    raise
                return f"{self._destination.url} answers, and offers no search by which to try it further"
        return f"{self._destination.url} answers a search"

    def close(self) -> None:
        pass


@contextmanager
def open_client(
    peer: DicomwebDestination, timing: Timing, *, chunk_bytes: int = _UNCHUNKED_BYTES
) -> Iterator[DICOMwebClient]:
    """Errors are put in our own words, since the libraries' may quote a response or a credential."""
    where, timeout = urlsplit(peer.url).netloc, (timing.connect_timeout_s, timing.idle_timeout_s)
    if peer.trusted_certificates and not peer.trusted_certificates.exists():
        raise DeliveryError(f"trusted_certificates {peer.trusted_certificates} does not exist")
    with _session(peer) as session:
        client = DICOMwebClient(peer.url, session, chunk_size=chunk_bytes, timeout=timeout, permissive_uid=True)
        client.set_http_retry_params(retry=False)  # The caller does that.
        try:
            yield client
        except requests.HTTPError as error:
            status = error.response.status_code if error.response is not None else None
            kind = UnreachableError if status in _UNAVAILABLE else DeliveryError
            raise kind(f"it answered with HTTP status {status}") from None
        except requests.TooManyRedirects:
            raise DeliveryError("it redirects elsewhere: set url to the service's own address") from None
        except requests.exceptions.SSLError:
            raise DeliveryError(f"no TLS with {where}: its certificate must be trusted, and name it") from None
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError) as error:
            kind = UnreachableError if _never_connected(error) else DeliveryError
            raise kind(f"no connection with {where}, or it broke off") from None
        except requests.Timeout:
            raise DeliveryError("it did not answer in time") from None
        except ValueError:
            raise DeliveryError("its answer is not DICOMweb") from None


class _Session(requests.Session):
    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """A wildcard needs no escape in a query, and Orthanc 1.10 matches nothing to an escaped one."""
        request.url = str(request.url).replace("%2A", "*")
        return super().prepare_request(request)


def _session(peer: DicomwebDestination) -> requests.Session:
    """Images and credentials go to the url alone: through no proxy of the environment's, and after no redirect."""
    session = _Session()
    session.trust_env, session.max_redirects = False, 0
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


def _never_connected(error: requests.RequestException) -> bool:
    """urllib3 wraps a failure to connect in an error with a ``reason``, and leaves a broken exchange bare."""
    return not isinstance(error, requests.exceptions.SSLError) and any(hasattr(each, "reason") for each in error.args)


def _status(answer: Dataset, sop_uid: str) -> int:
    """Only an answer that names the instance counts: a proxy's login page also comes with 200."""
    for failed in answer.get("FailedSOPSequence") or ():
        return int(failed.get("FailureReason") or Status.PROCESSING_FAILURE)
    if all(item.get("ReferencedSOPInstanceUID") != sop_uid for item in answer.get("ReferencedSOPSequence") or ()):
        raise DeliveryError("its answer does not list the object as stored")
    return Status.SUCCESS
