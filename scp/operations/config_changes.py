"""How two configs differ, key by key, and which of those keys a running node cannot take."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel, SecretStr, ValidationError

from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.weights.manifest import Manifest

_FIXED = {
    "node": ("ae_title", "host", "port", "data_dir"),
    "console": ("enabled", "host", "port", "url", "certificate", "private_key", "proxy"),
    "cluster": ("database_url", "broker_url", "trusted_certificates", "worker_silence_s"),
}
_OF_ANALYSIS = ("bundle", "device", "threads", "scorer", "second_opinions", "refine_outlines", "guideline")
WORKER_KEYS = frozenset(
    (
        *(f"inference.{key}" for key in _OF_ANALYSIS),
        "node.workers",
        "timing.analysis_timeout_s",
        "limits.worker_memory_mb",
    )
)
"""A worker reads these once, as it starts."""


def digests_of(settings: Settings, manifest: Manifest) -> dict[str, str]:
    """A digest of each key's value, by a name such as ``node.silent`` or ``destinations``. None gives a secret away.

    That of ``inference.bundle`` covers the bundle's ``manifest``, so new weights in the same folder are a change.
    """
    values = dict(_values(settings))
    values["inference.bundle"] = [settings.inference.bundle, manifest.model_dump_json()]
    texts = {key: json.dumps(value, default=_plain, sort_keys=True) for key, value in values.items()}
    return {key: hashlib.sha256(text.encode()).hexdigest() for key, text in texts.items()}


def _values(settings: Settings) -> Iterator[tuple[str, Any]]:
    """A list, and a table that may be absent, each count as one key."""
    for name, field in Settings.model_fields.items():
        table = getattr(settings, name)
        if isinstance(table, BaseModel) and field.default is not None:
            yield from ((f"{name}.{key}", value) for key, value in table)
        else:
            yield name, table


def _plain(value: object) -> object:
    if isinstance(value, SecretStr):
        return _slow_hash(value.get_secret_value())
    return dict(value) if isinstance(value, BaseModel) else str(value)


@cache
def _slow_hash(secret: str) -> str:
    """The digests are in the ledger and its backups, where a password must be slow to guess."""
    return hashlib.scrypt(secret.encode(), salt=b"mmga config", n=1 << 14, r=8, p=1).hex()


def differing_keys(running: Mapping[str, str], wanted: Mapping[str, str]) -> list[str]:
    """The keys whose digests differ, in the order of the config file."""
    return [key for key in wanted if running.get(key) != wanted[key]]


def fixed_keys(running: Settings) -> set[str]:
    """The keys that only a restart changes. In a cluster, those of the analysis must change on every machine."""
    keys = {f"{table}.{key}" for table, names in _FIXED.items() for key in names}
    if running.cluster.broker_url:
        keys |= {f"inference.{key}" for key in _OF_ANALYSIS}
    return keys


def applicable(wanted: Settings, running: Settings) -> Settings:
    """``wanted``, but with the running values of :func:`fixed_keys`.

    Raises :class:`MmgaError` if that mix is no valid config, as when it would leave an open port with no senders.
    """
    tables = dict(wanted)
    for fixed_key in fixed_keys(running):
        table, key = fixed_key.split(".")
        tables[table] = tables[table].model_copy(update={key: getattr(getattr(running, table), key)})
    try:
        return Settings.model_validate(tables)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise MmgaError(f"this file needs a restart, because in the running node {reason}") from None
