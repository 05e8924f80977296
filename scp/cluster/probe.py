"""For ``mmga check``: the broker, and the workers that can be heard through it."""

import time

from redis import RedisError

from mmga.conf.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.cluster.broker import BEAT_S, Beat, Broker, build_of, difference


def probe(settings: Settings) -> str:
    """It listens for three beats, and sends nothing. Raises :class:`MmgaError` unless each worker is fit."""
    broker, build, beats = Broker(settings), build_of(settings), {}
    try:
        with broker.redis, broker.redis.pubsub() as channel:  # type: ignore[no-untyped-call]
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
    if not beats:
        raise MmgaError(f"no worker is on {broker.name}: start `mmga worker`")
    return f"{broker.name}, with workers: {', '.join(f'{name} ({beat.slots})' for name, beat in sorted(beats.items()))}"
