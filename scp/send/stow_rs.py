"""Reports by STOW-RS (PS3.18 section 10.5), an object to a request."""

from contextlib import suppress
from http import HTTPStatus

import requests
from pydicom import Dataset
from pydicom.uid import generate_uid

from mmga.conf.destinations import DicomwebDestination
from mmga.conf.settings import Settings
from mmga.scp.net.dicomweb_client import never_connected, open_client
from mmga.scp.net.dimse import DimseStatus
from mmga.scp.net.errors import PeerError
from mmga.scp.send.delivery import DUPLICATE, DeliveryAttempt, store_each

_AZURE_DUPLICATE = 45070
"""Its neighbour 45071 means that an earlier try left the instance half made."""


class StowRsClient:
    """The :class:`~mmga.scp.send.delivery.Transport` for a DICOMweb destination."""

    def __init__(self, destination: DicomwebDestination, settings: Settings) -> None:
        self._destination = destination
        self._timing = settings.timing

    def deliver(self, attempt: DeliveryAttempt) -> None:
        with open_client(self._destination, self._timing) as client:

            def store(result: Dataset) -> int | None:
                sent_before = attempt.may_have_been_sent
                attempt.mark_sending()
                try:
                    return _failure(client.store_instances([result]), result.SOPInstanceUID)
                except requests.HTTPError as error:
                    if error.response is None or error.response.status_code != HTTPStatus.CONFLICT:
                        raise
                    with suppress(Exception):  # The body may be anything.
                        return _failure(Dataset.from_json(error.response.json()), result.SOPInstanceUID)
                    raise
                except requests.ConnectionError as error:
                    if never_connected(error):
                        attempt.may_have_been_sent = sent_before
                    raise

            store_each(attempt, store)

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


def _failure(answer: Dataset, sop_uid: str) -> int | None:
    """The Failure Reason, which is a failure even where C-STORE has the same code for a warning. None if it is stored.

    Only an answer that names the instance counts: a proxy's login page also comes with 200.
    """
    for failed in answer.get("FailedSOPSequence") or ():
        reason = int(failed.get("FailureReason") or DimseStatus.PROCESSING_FAILURE)
        return DUPLICATE if reason == _AZURE_DUPLICATE else reason
    if all(item.get("ReferencedSOPInstanceUID") != sop_uid for item in answer.get("ReferencedSOPSequence") or ()):
        raise PeerError("its answer does not list the object as stored")
    return None
