"""The node's port: what it negotiates, and with whom. Imports no torch and decodes no pixel."""

import ssl
import threading
from collections.abc import Callable, Container

from pydicom import uid
from pynetdicom import AE

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.inference.dicom.syntaxes import SOP_CLASSES, TRANSFER_SYNTAXES
from mmga.scp.net import association, tls
from mmga.scp.net.ae import VERIFICATION, application_entity
from mmga.scp.net.dimse import COMMITMENT
from mmga.scp.receive.store_handler import AssociationClosed, AssociationInfo, ReceiveEvent, StoreHandler
from mmga.scp.storage.data_dir import DataFolder

_UNKNOWN_CALLING = association.Rejection(result=1, source=1, reason=3)
_UNKNOWN_CALLED = association.Rejection(result=1, source=1, reason=7)
_BUSY = association.Rejection(result=2, source=3, reason=2)
_SPARE_CONNECTIONS = 256
"""Beyond the limit on associations: room for peers that have yet to ask for one."""


class Listener:
    """The store SCP. It binds the port at once, and answers from :meth:`start` until :meth:`stop_accepting`.

    It refuses instances of the series whose UIDs are in ``full_series``, and calls ``post`` from each association's
    thread. Raises :class:`MmgaError` if the port or the TLS files cannot be used.
    """

    def __init__(
        self, settings: Settings, *, full_series: Container[str], post: Callable[[ReceiveEvent], None]
    ) -> None:
        self._settings = settings
        self._full_series = full_series
        self._post = post
        self._associations: set[AssociationInfo] = set()
        self._admitting = threading.Lock()
        node = settings.node
        ae = _acceptor(settings)
        context = tls.context(settings, server=True) if node.tls else None
        try:
            self._server = association.Server(ae, (node.host, node.port), policy=self, tls=context)
        except (OSError, UnicodeError) as error:
            raise MmgaError(f"cannot listen on {node.host} port {node.port}: {logs.describe(error)}") from None
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.1], name="listener", daemon=True)

    @property
    def port(self) -> int:
        return self._server.server_address[1]

    @property
    def is_receiving(self) -> bool:
        return bool(self._associations)

    def start(self) -> None:
        self._thread.start()

    def reconfigure(self, settings: Settings, context: ssl.SSLContext | None) -> None:
        """Admit new associations by ``settings``, with this TLS ``context``. The port and the open ones stay."""
        self._server.reconfigure(_acceptor(settings), context)
        self._settings = settings

    def stop_accepting(self) -> None:
        """Close the port. Associations that are open go on."""
        if self._thread.is_alive():
            self._server.shutdown()
        self._server.server_close()

    def close(self) -> None:
        """Close the port, and break the associations that are open."""
        self.stop_accepting()
        association.cut(self._server.connections)

    def opens_to(self, address: str, *, connections: int) -> bool:
        """Whether to keep a new connection from ``address``. A refusal is logged."""
        senders = self._settings.senders
        if senders and not any(sender.is_at(address) for sender in senders):
            reason = "the address is not among [[senders]]"
        elif connections > self._settings.limits.associations + _SPARE_CONNECTIONS:
            reason = "too many connections are open"
        else:
            return True
        logs.warning("connection refused", address=address, reason=reason)
        return False

    def admit(self, *, address: str, calling: str, called: str) -> StoreHandler | association.Rejection:
        """A handler for a new association, or its rejection, which is logged."""
        settings = self._settings
        info = AssociationInfo(calling, address)
        allowed = (sender.is_at(address) and sender.is_called(calling) for sender in settings.senders)
        with self._admitting:
            if settings.senders and not any(allowed):
                rejection = _UNKNOWN_CALLING
                reason = "the AE title is not among [[senders]] for this address"
            elif called != settings.node.ae_title:
                rejection = _UNKNOWN_CALLED
                reason = f"it called {called}, and the node is {settings.node.ae_title}"
            elif len(self._associations) >= settings.limits.associations:
                rejection = _BUSY
                reason = "too many associations are open"
            else:
                self._associations.add(info)
                folder = DataFolder(settings.node.data_dir)
                return StoreHandler(
                    info, folder, limits=settings.limits, full_series=self._full_series, post=self._relay
                )
        logs.warning("association rejected", sender=calling, address=address, reason=reason)
        return rejection

    def _relay(self, event: ReceiveEvent) -> None:
        self._post(event)
        if isinstance(event, AssociationClosed):
            self._associations.discard(event.association)


def _acceptor(settings: Settings) -> AE:
    ae = application_entity(settings)
    for sop_class in (VERIFICATION, *SOP_CLASSES):
        ae.add_supported_context(sop_class, list(TRANSFER_SYNTAXES))
    if settings.asks_commitment:
        syntaxes = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
        ae.add_supported_context(COMMITMENT, list(syntaxes), scu_role=True, scp_role=True)
    return ae
