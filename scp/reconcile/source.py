"""The destination that reconcile asks, and the title under which its images enter the node."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mmga.conf.destinations import DimseDestination
from mmga.conf.settings import Settings
from mmga.scp.backfill.archive import Archive, ArchiveDestination
from mmga.scp.backfill.source import archive_for
from mmga.scp.policy.routing_rules import UNKNOWN_SENDER


@contextmanager
def open_reconcile_source(settings: Settings, *, sleep: Callable[[float], None] = time.sleep) -> Iterator[Archive]:
    """Yield a client for ``reconcile.source``, which waits for a busy source with ``sleep``.

    Images from a DIMSE source bear its AE title, so the routing rules see them as though it had forwarded them.
    """
    source = next(each for each in settings.destinations if each.name == settings.reconcile.source)
    assert isinstance(source, ArchiveDestination), "the schema requires it"
    sender = source.ae_title if isinstance(source, DimseDestination) else UNKNOWN_SENDER
    archive = archive_for(source, settings, pause=lambda cause, seconds: sleep(seconds), sender=sender)
    try:
        yield archive
    finally:
        archive.release()
