"""The demo's stand-ins for a hospital, on loopback: a scanner that sends, and a PACS that keeps what it is sent."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from pydicom import Dataset
from pydicom.uid import Comprehensive3DSRStorage, SecondaryCaptureImageStorage
from pynetdicom import AE, evt

from mmga.common.errors import MmgaError
from mmga.scp.net.association import associate

LOOPBACK = "127.0.0.1"
PACS_TITLE = "DEMO-PACS"
_SUCCESS = 0x0000


@contextmanager
def running_pacs(stored: list[Dataset]) -> Iterator[int]:
    """Append each result object that arrives to ``stored``. Gives the port."""

    def keep(event: evt.Event) -> int:
        event.dataset.file_meta = event.file_meta
        stored.append(event.dataset)
        return _SUCCESS

    pacs = AE(PACS_TITLE)
    pacs.maximum_pdu_size = 0
    pacs.add_supported_context(Comprehensive3DSRStorage)
    pacs.add_supported_context(SecondaryCaptureImageStorage)
    server = pacs.start_server((LOOPBACK, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, keep)])
    assert server
    try:
        yield server.server_address[1]
    finally:
        pacs.shutdown()


def send(images: Sequence[Dataset], *, port: int, called: str) -> Iterable[Dataset]:
    """C-STORE the images to the node in one association, each in its own transfer syntax. Yields each once it is
    stored.

    Raises :class:`MmgaError` if the node refuses a transfer syntax or an image.
    """
    scanner = AE("DEMO-SCANNER")
    for sop_class, syntax in {(image.SOPClassUID, image.file_meta.TransferSyntaxUID) for image in images}:
        scanner.add_requested_context(sop_class, syntax)
    with associate(scanner, (LOOPBACK, port), called=called, tls=None, connections=set()) as association:
        if association.rejected_contexts:
            refused = association.rejected_contexts[0]
            raise MmgaError(f"the node cannot decode {refused.transfer_syntax[0].name}")
        for image in images:
            try:
                answer = association.send_c_store(image)
            except ValueError as error:
                raise MmgaError(f"{image.filename} is too far outside the standard to send: {error}") from None
            if answer.get("Status") != _SUCCESS:
                raise MmgaError(f"the node refused an image: {answer.get('ErrorComment', 'it gave no reason')}")
            yield image
