"""An archive that serves QIDO-RS and WADO-RS (PS3.18 sections 10.6 and 10.4)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from io import BytesIO
from typing import Any, Literal

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset

from mmga.common import logs
from mmga.conf.destinations import DicomwebDestination
from mmga.conf.settings import Settings
from mmga.inference.dicom.tags import tag_of
from mmga.scp.backfill.archive import FindResponse, Level, Match, QueryRefusedError, Retrieval
from mmga.scp.net.dicomweb_client import open_client
from mmga.scp.net.dimse import DimseStatus
from mmga.scp.net.errors import FailureCause, PeerError, PeerUnreachableError
from mmga.scp.policy import timing
from mmga.scp.storage.data_dir import MB
from mmga.scp.workflow.local_import import local_import

_PAGE = 100
"""Some services refuse a larger limit."""
_TRIES_WHILE_BUSY = 10
_UNIQUE = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}


class DicomwebArchive:
    """An :class:`Archive`, which describes its methods. When a search meets a busy service, it calls ``pause``."""

    method: Literal["WADO-RS"] = "WADO-RS"

    def __init__(
        self, source: DicomwebDestination, settings: Settings, pause: Callable[[str, float], None], *, sender: str
    ) -> None:
        self._sender = sender
        self._pause = pause
        self._source = source
        self._settings = settings
        self._open = ExitStack()
        self._kept: DICOMwebClient | None = None

    def find(
        self, level: Level, keys: Mapping[str, str], fields: Sequence[str], *, limit: int | None = None
    ) -> FindResponse:
        """Only an empty page ends it, since a service may give fewer than the limit and still have more."""
        matches: dict[str, Match] = {}
        offset = 0
        is_cut = False
        while True:
            page = self._page(level, keys, fields, limit=limit or _PAGE, offset=offset)
            if page is None:
                return FindResponse([*matches.values()], is_cut=True)
            found = {match[_UNIQUE[level]]: match for match in page}
            repeated = found.keys() & matches.keys()
            if len(repeated) == len(found):  # That is also how a service ends that ignores the offset.
                return FindResponse([*matches.values()], is_cut)
            is_cut |= bool(repeated)  # Its order changes from page to page, so some matches were on none.
            matches |= found
            offset += len(page)
            if limit:
                return FindResponse([*matches.values()], len(page) >= limit)

    def _page(self, level: Level, keys: Mapping[str, str], fields: Sequence[str], **paging: int) -> list[Match] | None:
        """None if it finds the matches too many."""
        for failures in range(1, _TRIES_WHILE_BUSY):
            try:
                return self._search(level, keys, fields, **paging)
            except PeerUnreachableError as error:
                if error.cause is not FailureCause.BUSY:
                    raise
                self._pause(f"{self._source.name} is busy: {error}", error.retry_after_s or timing.back_off_s(failures))
        return self._search(level, keys, fields, **paging)

    def _search(
        self, level: Level, keys: Mapping[str, str], fields: Sequence[str], **paging: int
    ) -> list[Match] | None:
        study_uid = keys.get("StudyInstanceUID", "")
        series_uid = keys.get("SeriesInstanceUID")
        options: dict[str, Any] = {"fields": [f"{tag_of(keyword):08X}" for keyword in fields], **paging}
        with self._client() as client:
            try:
                if level == "STUDY":
                    page = client.search_for_studies(search_filters=dict(keys), **options)
                elif level == "SERIES":
                    page = client.search_for_series(study_uid, **options)
                else:
                    page = client.search_for_instances(study_uid, series_uid, **options)
                return [{keyword: _text(match, keyword) for keyword in fields} for match in page]
            except requests.HTTPError as error:
                if _status(error) == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                    return None
                if _status(error) == HTTPStatus.BAD_REQUEST:
                    raise QueryRefusedError("it answered a search with HTTP status 400") from None
                raise
            except (AttributeError, TypeError) as error:
                raise ValueError from error

    def retrieve(self, study_uid: str, series_uid: str) -> Retrieval:
        count = 0
        refusal = None
        try:
            with local_import(self._settings, sender=self._sender, origin=self._source.name, watched=False) as session:
                for instance in self._instances(study_uid, series_uid):
                    answer = session.store(instance)
                    count += answer.status is DimseStatus.SUCCESS
                    refusal = refusal or (answer.comment and f"the node refused an instance: {answer.comment}")
        except PeerUnreachableError:
            raise
        except PeerError as error:
            return Retrieval(count, str(error))
        return Retrieval(count, refusal or None)

    def _instances(self, study_uid: str, series_uid: str) -> Iterator[BytesIO]:
        """As they are stored, or else in the syntax that every service must offer."""
        with self._client() as client:
            try:
                instances = client.iter_series(study_uid, series_uid, media_types=(("application/dicom", "*"),))
            except requests.HTTPError as error:
                if _status(error) not in (HTTPStatus.NOT_ACCEPTABLE, HTTPStatus.BAD_REQUEST):
                    raise
                instances = client.iter_series(study_uid, series_uid)
            try:
                yield from map(_as_file, instances)
            except requests.RequestException:
                raise
            except Exception as error:  # pydicom has no one class for damage.
                raise PeerError(f"it sent an instance that cannot be read ({logs.describe(error)})") from None

    def release(self) -> None:
        self._kept = None
        self._open.close()

    @contextmanager
    def _client(self) -> Iterator[DICOMwebClient]:
        """It is kept between requests. An error closes it, and ``open_client`` then raises a :class:`PeerError`."""
        with self._open:
            if not self._kept:
                self._kept = self._open.enter_context(open_client(self._source, self._settings.timing, chunk_bytes=MB))
            client = self._kept
            self._kept = None
            yield client
            self._kept = client
            self._open = self._open.pop_all()


def _status(error: requests.HTTPError) -> int | None:
    return None if error.response is None else error.response.status_code


def _text(match: Mapping[str, Any], keyword: str) -> str:
    """PS3.18 Annex F, with no check of the value: one odd study must not spoil a page."""
    values = match.get(f"{tag_of(keyword):08X}", {}).get("Value") or ()
    texts = ("=".join(value.values()) if isinstance(value, dict) else value for value in values)
    return "\\".join("" if text is None else str(text).strip(" \0") for text in texts)


def _as_file(instance: Dataset) -> BytesIO:
    file = BytesIO()
    instance.save_as(file, enforce_file_format=True)
    file.seek(0)
    return file
