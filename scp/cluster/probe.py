"""For ``mmga check``. Each changes nothing, and returns a line or raises :class:`MmgaError`."""

from sqlalchemy.exc import DBAPIError

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.common.extras import extra_needed
from mmga.conf.cluster import shown
from mmga.conf.settings import Settings
from mmga.scp.cluster.build import build_of, difference


def probe_database(settings: Settings) -> str:
    """Name the ledger's database and its server's version."""
    with extra_needed("cluster.database_url"):
        from mmga.scp.ledger.postgres import make_engine

    url = settings.cluster.database_url
    assert url, "only where one is configured"
    engine = make_engine(url, writing=False)
    try:
        with engine.connect() as connection:
            return f"{shown(url)}, on PostgreSQL {connection.exec_driver_sql('SHOW server_version').scalar()}"
    except DBAPIError as error:
        raise MmgaError(f"cannot use the ledger {shown(url)}: {logs.database_complaint(error)}") from None
    finally:
        engine.dispose()


def probe_broker(settings: Settings) -> str:
    """Name the broker and the workers that are heard within three heartbeats. It fails if one of them is unfit."""
    with extra_needed("cluster.broker_url"):
        from redis import RedisError

        from mmga.scp.cluster.broker import HEARTBEAT_S, Broker, read_heartbeats

    broker = Broker(settings)
    build = build_of(settings)
    try:
        with broker.redis, broker.redis.pubsub() as subscription:
            subscription.subscribe(broker.channel)
            heartbeats = {each.worker: each for each in read_heartbeats(subscription, for_s=3 * HEARTBEAT_S)}
    except RedisError as error:
        raise MmgaError(broker.complaint(error)) from None
    for name, heartbeat in heartbeats.items():
        cause = difference(heartbeat.build, build) or heartbeat.trouble
        if cause:
            raise MmgaError(f"worker {name} analyses nothing: {cause}")
    heard = ", ".join(f"{name} ({heartbeat.slots} at once)" for name, heartbeat in sorted(heartbeats.items()))
    return f"{broker.name}, with workers: {heard or 'none yet'}"
