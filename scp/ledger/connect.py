"""Reach the configured ledger, on SQLite or PostgreSQL."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from mmga.common.errors import MmgaError
from mmga.common.extras import extra_needed
from mmga.conf.cluster import shown
from mmga.conf.settings import Settings
from mmga.scp.ledger.database import Ledger, Transaction, open_engine, open_ledger
from mmga.scp.ledger.node_state import Clock
from mmga.scp.storage.data_dir import DataFolder


@contextmanager
def ledger_of(
    settings: Settings, *, clock: Callable[[], float] = time.time, writing: bool = True, moving: bool = False
) -> Iterator[Ledger]:
    """Open the configured ledger, on SQLite or PostgreSQL. On either, writers' transactions go one at a time.

    ``moving`` is for the holder of the data folder's lock: it lets the history on SQLite move to PostgreSQL. Raises
    :class:`MmgaError` if the ledger cannot be used, or belongs to another data folder.
    """
    folder = DataFolder(settings.node.data_dir)
    url = settings.cluster.database_url
    if not url:
        if folder.read_key():
            raise MmgaError(f"the ledger of data_dir {folder.root} is on PostgreSQL: set cluster.database_url")
        if moving:
            folder.forget_pending_key()  # A move that was cut short has copied a history that now goes on.
        with open_ledger(folder.ledger, clock=clock, writing=writing) as ledger:
            yield ledger
        return

    from mmga.scp.ledger import data_dir_key

    with extra_needed("cluster.database_url"):
        from mmga.scp.ledger.postgres import make_engine

    name = shown(url)
    make = partial(make_engine, url)
    if not folder.read_key():
        if folder.ledger.exists() and not moving:
            raise MmgaError(f"the ledger is still {folder.ledger}: it moves to PostgreSQL when the node next starts")
        with open_engine(make, name, clock=clock, writing=True) as ledger:
            data_dir_key.pair(ledger, folder, name)
    with open_engine(make, name, clock=clock, writing=writing) as ledger:
        data_dir_key.verify(ledger, folder, name)
        yield ledger


@contextmanager
def open_transaction(settings: Settings, *, clock: Clock = time.time, writing: bool = False) -> Iterator[Transaction]:
    """A transaction on the ledger, from outside the node. Pass ``writing`` to change anything.

    Raises as :func:`existing_ledger` does.
    """
    with existing_ledger(settings, clock=clock, writing=writing) as ledger, ledger.begin() as tx:
        yield tx


@contextmanager
def existing_ledger(settings: Settings, *, clock: Clock = time.time, writing: bool = False) -> Iterator[Ledger]:
    """Open the ledger from outside the node, for several transactions.

    Raises :class:`MmgaError` if no node has run in the data folder, or as :func:`ledger_of` does.
    """
    folder = DataFolder(settings.node.data_dir)
    if not folder.has_ledger():
        raise MmgaError(f"no node has run in data_dir {folder.root}")
    with ledger_of(settings, clock=clock, writing=writing) as ledger:
        yield ledger
