"""One association's instances: each is kept, passed over or refused."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mmga.conf.schema import Limits
from mmga.inference.dicom.syntaxes import SOP_CLASSES
from mmga.scp import logs
from mmga.scp.commitment import MAX_RECEIPT_BYTES, Receipt
from mmga.scp.folders import MB, DataFolder
from mmga.scp.header import HeaderError
from mmga.scp.messages import COMMITMENT, Context, Reply, Status
from mmga.scp.spool import Instance, Part, Upload

_HEADER_PLAY_BYTES = 256
"""The next slice is seldom shorter than the last by more, so its file seldom has to be cut."""


@dataclass(frozen=True, eq=False)
class Link:
    """One association. No two are equal."""

    ae_title: str
    address: str
    watched: bool = True
    """The admin is told when its sender falls silent."""


@dataclass(frozen=True)
class Arrived:
    instance: Instance
    link: Link | None
    """None for an instance that an earlier run received."""


@dataclass(frozen=True)
class Ended:
    link: Link
    complete: bool
    """It was released, and nothing in it was refused."""


News = Arrived | Ended | Receipt


class _RefusedError(Exception):
    def __init__(self, status: Status, comment: str) -> None:
        self.reply = Reply(status, comment)


class Reception:
    """A :class:`~mmga.scp.messages.Receiver` that spools CT, and tells ``post`` once it is safe."""

    def __init__(
        self,
        link: Link,
        folder: DataFolder,
        *,
        limits: Limits,
        full_series: Container[str],
        post: Callable[[News], None],
        into: Path | None = None,
    ) -> None:
        self._link, self._folder, self._limits, self._full_series, self._post = link, folder, limits, full_series, post
        self._into = into or folder.incoming
        self._upload: Upload | None = None
        self._spare: Part | None = None
        self._kept = self._last_bytes = 0
        self._receipt: tuple[bytearray, str] | None = None
        self._reply = Reply()
        self._refusals: set[Reply] = set()

    @property
    def is_spooling(self) -> bool:
        return self._upload is not None

    def begin(self, context: Context, sop_instance_uid: bytes) -> None:
        self._discard()
        self._reply = Reply()
        if context.sop_class_uid == COMMITMENT:
            self._receipt = bytearray(), context.transfer_syntax_uid
        elif context.sop_class_uid in SOP_CLASSES:
            with self._refusing():
                self._require_room()
                part, self._spare = self._spare or Part(self._into), None
                self._upload = Upload(part, context, sop_uid=sop_instance_uid, sender=self._link.ae_title)

    def write(self, fragment: memoryview) -> None:
        if self._receipt:
            self._receipt[0].extend(fragment)
            if len(self._receipt[0]) > MAX_RECEIPT_BYTES:
                raise ValueError("a storage commitment result is too long")
        if not self._upload:
            return
        with self._refusing():
            size_bytes = self._upload.size_bytes + len(fragment)
            if size_bytes > self._limits.instance_mb * MB:
                raise _RefusedError(Status.PAST_LIMIT, f"the instance is larger than {self._limits.instance_mb} MB")
            if size_bytes // MB > self._upload.size_bytes // MB:
                self._require_room()
            self._upload.write(fragment)

    def finish(self) -> Reply:
        if self._receipt:
            (content, syntax), self._receipt = self._receipt, None
            try:
                self._post(Receipt.decode(bytes(content), syntax))
            except Exception:  # pydicom has no one class for damage.
                return Reply(Status.PROCESSING_FAILURE, "the result cannot be read")
        if self._upload:
            with self._refusing():
                sop_uid, header = self._upload.end()
                if header.series_uid in self._full_series:
                    raise _RefusedError(Status.PAST_LIMIT, too_long(self._limits))
                self._post(Arrived(self._upload.keep(sop_uid, header), self._link))
                self._kept, self._last_bytes = self._kept + 1, self._upload.size_bytes
                self._upload = None
        return self._reply

    def prepare(self) -> None:
        """Make the next file while nobody waits for it, unless each instance may have an association of its own."""
        if self._kept > 1 and not self._spare:
            with suppress(OSError):
                self._spare = Part(self._into, blank_bytes=max(self._last_bytes - _HEADER_PLAY_BYTES, 0))

    def close(self, *, released: bool) -> None:
        complete = released and not self._upload and not self._refusals
        self._discard()
        if self._spare:
            self._spare.discard()
        self._post(Ended(self._link, complete))

    def _require_room(self) -> None:
        if self._folder.is_full(self._limits.min_free_mb):
            raise _RefusedError(Status.OUT_OF_RESOURCES, "the disk is nearly full")

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except _RefusedError as error:
            self._refuse(error.reply)
        except HeaderError as error:
            self._refuse(Reply(Status.CANNOT_UNDERSTAND, str(error)))
        except OSError as error:
            self._refuse(Reply(Status.OUT_OF_RESOURCES, logs.describe(error)))

    def _refuse(self, reply: Reply) -> None:
        self._discard()
        self._reply = reply
        if reply not in self._refusals:
            self._refusals.add(reply)
            logs.warning("instance refused", sender=self._link.ae_title, reason=reply.comment)

    def _discard(self) -> None:
        upload, self._upload = self._upload, None
        if upload:
            upload.part.discard()


def too_long(limits: Limits) -> str:
    return f"the series has more than {limits.series_instances} instances"
