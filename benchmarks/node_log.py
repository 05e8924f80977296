"""The events in the log of a node or a worker."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

Event = dict[str, Any]


def events(log: Path, name: str) -> list[Event]:
    whole_lines = log.read_text().split("\n")[:-1]
    return [json.loads(line) for line in whole_lines if f'"event": "{name}"' in line]


def moment(event: Event) -> float:
    return datetime.fromisoformat(event["time"]).timestamp()
