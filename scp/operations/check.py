"""Try everything that the settings name, without starting a node."""

import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.common.plural import counted
from mmga.conf.console import Console
from mmga.conf.destinations import Destination
from mmga.conf.settings import Settings
from mmga.scp.backfill.study_query import list_studies
from mmga.scp.ledger.node_state import SILENT
from mmga.scp.net.errors import PeerError
from mmga.scp.operations.reload import unapplied
from mmga.scp.operations.status import read_status
from mmga.scp.receive.listener import Listener
from mmga.scp.reconcile.one_round import recent_studies
from mmga.scp.reconcile.source import open_reconcile_source
from mmga.scp.send.transports import transport_for
from mmga.scp.storage.data_dir import DataFolder, is_held, nearest_writable
from mmga.scp.workflow import operating_point
from mmga.scp.workflow.served_bundle import with_served_bundle
from mmga.weights.manifest import Bundle


@dataclass(frozen=True)
class Check:
    """The result of one check, as a line of ``mmga check``."""

    name: str
    ok: bool
    detail: str


def check(settings: Settings) -> Iterator[Check]:
    """Try the data folder, the port, the weights, any cluster and each destination, and yield each result."""
    for name, trial in {"data folder": _data_folder, "port": _port, "weights": _weights}.items():
        yield _attempt(name, partial(trial, _before_any_move(settings)))
    yield from _cluster(settings)
    for destination in settings.effective_destinations:
        yield check_destination(destination, settings)
    if settings.reconcile.source:
        yield _attempt("reconcile", partial(_reconcile, settings))
    yield from _running_config(_before_any_move(settings), settings)
    if _is_silent(settings):
        edit = "set node.silent = false, and " if settings.node.silent else ""
        yield Check("mode", True, f"{SILENT}. To go live, {edit}run `mmga reload`")
    elif settings.node.silent:
        yield Check("mode", False, "the running node is live, and sends reports: run `mmga reload` to silence it")


def _running_config(to_reach_ledger: Settings, settings: Settings) -> Iterator[Check]:
    """A difference is no failure: this is how a file is checked before a reload."""
    with suppress(MmgaError):  # The checks of the data folder and the weights name it.
        changes = unapplied(settings, to_reach_ledger=to_reach_ledger)
        if changes and changes.changed:
            yield Check("config", True, f"it differs from what runs in {', '.join(changes.changed)}: run `mmga reload`")
        if changes and changes.needs_restart:
            keys = ", ".join(changes.needs_restart)
            yield Check("config", True, f"it differs from what runs in {keys}: restart the node")


def _reconcile(settings: Settings) -> str:
    with open_reconcile_source(settings) as archive:
        selection = recent_studies(settings, now=time.time())
        count = len(list_studies(archive, selection, before_query=lambda share, found: None).studies)
        return f"{settings.reconcile.source} lists {count} recent studies that match, and offers {archive.method}"


def _is_silent(settings: Settings) -> bool:
    """A running node is as it last read its file."""
    with suppress(MmgaError, OSError):  # The check of the data folder names it.
        return read_status(_before_any_move(settings)).silent
    return settings.node.silent


def _before_any_move(settings: Settings) -> Settings:
    """A ledger on SQLite stays there until the node next starts, which a failed check must not prevent."""
    with suppress(MmgaError):  # The check of the data folder names it.
        if not DataFolder(settings.node.data_dir).read_key():
            return settings.model_copy(update={"cluster": settings.cluster.model_copy(update={"database_url": None})})
    return settings


def _cluster(settings: Settings) -> Iterator[Check]:
    if settings.cluster.database_url:
        from mmga.scp.cluster.probe import probe_database

        yield _attempt("database", partial(probe_database, settings))
    if settings.cluster.broker_url:
        from mmga.scp.cluster.probe import probe_broker

        yield _attempt("broker", partial(probe_broker, settings))


def check_destination(destination: Destination, settings: Settings) -> Check:
    """Try one destination, within the limits of ``[timing]``. No report is sent, so it is safe in silent mode."""
    return _attempt(f"destination {destination.name}", lambda: transport_for(destination, settings).probe())


def check_console(settings: Settings) -> Check:
    """Whether the console is running or could start."""
    return _attempt("console", partial(_console, settings))


def console_lock(settings: Settings) -> Path:
    """The path of the file that a running console keeps locked."""
    return settings.node.data_dir / "lock-console"


def console_socket(console: Console) -> socket.socket:
    """A listening socket for the console. Raises :class:`MmgaError` if its port or its TLS files cannot be used."""
    if console.certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(console.certificate, console.private_key, "")
        except OSError as error:
            why = (
                "they need PEM, and to match, with no pass phrase"
                if isinstance(error, ssl.SSLError)
                else error.strerror
            )
            raise MmgaError(f"cannot use console.certificate with console.private_key: {why}") from None
    try:
        family = socket.AF_INET6 if ":" in console.host else socket.AF_INET
        return socket.create_server((console.host, console.port), family=family)
    except OSError as error:
        why = (error.strerror or "").partition(" (while")[0]
        raise MmgaError(f"cannot listen on {console.host} port {console.port} ({why}): see [console]") from None


def _console(settings: Settings) -> str:
    console = settings.console
    lock = console_lock(settings)
    if not console.enabled:
        return "it is turned off"
    if lock.exists() and is_held(lock):
        return f"it is running at {console.address}"
    console_socket(console).close()
    folder = DataFolder(settings.node.data_dir)
    if folder.has_ledger() and folder.is_locked():
        raise MmgaError("the node is running without it: its log says why")
    return f"its port is free, for {console.address}"


def _attempt(name: str, trial: Callable[[], str]) -> Check:
    logs.silence_libraries()
    try:
        return Check(name, True, trial())
    except (MmgaError, PeerError) as error:
        return Check(name, False, str(error))
    except (OSError, UnicodeError) as error:
        return Check(name, False, logs.describe(error))


def _data_folder(settings: Settings) -> str:
    folder = DataFolder(settings.node.data_dir)
    folder.refuse_if_shared()
    if DataFolder(nearest_writable(folder.root)).is_full(settings.limits.min_free_mb):
        raise MmgaError(f"the disk of {folder.root} has under {settings.limits.min_free_mb} MB free")
    return f"{folder.root}, with {counted(sum(read_status(settings).studies.values()), 'study', 'studies')}"


def _port(settings: Settings) -> str:
    node = settings.node
    folder = DataFolder(settings.node.data_dir)
    if folder.has_ledger() and folder.is_locked():
        return "a node is running on this data folder"
    with closing(Listener(settings, full_series=(), post=lambda event: None)):
        tls_note = ", and the TLS files are sound" if node.tls else ""
        return f"{node.host} port {node.port} is free{tls_note}"


def _weights(settings: Settings) -> str:
    served = with_served_bundle(settings).inference
    bundle = Bundle.open(served.bundle, served.scorer)
    bundle.verify()
    bundle.require_fit_scorer()
    bundle.require_scorers(settings.inference.second_opinions)
    promoted = "" if served.bundle == settings.inference.bundle else ", which was promoted,"
    return f"bundle {bundle.hash[:12]}{promoted} is intact, at operating point {operating_point.current(settings)}"
