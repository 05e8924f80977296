"""For ``mmga check``. Each changes nothing, and returns a line or raises :class:`MmgaError`."""

import time

from sqlalchemy.exc import DBAPIError

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.common.extras import extra_needed
from mmga.conf.cluster import shown
from mmga.conf.settings import Settings


def probe_database(settings: Settings) -> str:
    with extra_needed("cluster.database_url"):
        from mmga.scp.ledger.postgres import make_engine

    url = settings.cluster.database_url
    assert url, "only where one is configured"
    engine = make_engine(url, writing=False)
    try:
        with engine.connect() as link:
            return f"{shown(url)}, on PostgreSQL {link.exec_driver_sql('SHOW server_version').scalar()}"
    except DBAPIError as error:
        raise MmgaError(f"cannot use the ledger {shown(url)}: {logs.database_complaint(error)}") from None
    finally:
        engine.dispose()


def probe_broker(settings: Settings) -> str:
    """It listens for three beats, and fails if a worker that it hears is unfit."""
    with extra_needed("cluster.broker_url"):
        from redis import RedisError

        from mmga.scp.cluster.broker import BEAT_S, Beat, Broker, build_of, difference

    broker, build, beats = Broker(settings), build_of(settings), {}
    try:
        with broker.redis, broker.redis.pubsub() as channel:
            channel.subscribe(broker.channel)
            until = time.monotonic() + 3 * BEAT_S
            while (left_s := until - time.monotonic()) > 0:
                if message := channel.get_message(ignore_subscribe_messages=True, timeout=left_s):
                    beat = Beat.model_validate_json(message["data"])
                    beats[beat.worker] = beat
    except RedisError as error:
        raise MmgaError(broker.complaint(error)) from None
    for name, beat in beats.items():
        if cause := difference(beat.build, build) or beat.trouble:
            raise MmgaError(f"worker {name} analyses nothing: {cause}")
    heard = ", ".join(f"{name} ({beat.slots} at once)" for name, beat in sorted(beats.items()))
    return f"{broker.name}, with workers: {heard or 'none yet'}"
