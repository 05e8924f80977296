"""One JSON object a line. Callers pass ledger numbers, UIDs and AE titles, never a name, an ID or a birth date."""

import json
import logging
import sys
import threading
import traceback
import warnings
from datetime import UTC, datetime
from pathlib import Path

_logger = logging.getLogger("mmga")
_logger.addHandler(logging.NullHandler())


def timestamp(seconds: float) -> str:
    """Seconds since 1970 as ISO 8601 text, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        start = {"time": timestamp(record.created), "level": record.levelname.lower(), "event": record.getMessage()}
        return json.dumps(start | getattr(record, "fields", {}), default=str)


def log_to_stderr() -> None:
    """Send mmga's log, and the uncaught errors of threads, to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    _logger.addHandler(handler)
    _logger.setLevel(logging.INFO)
    _logger.propagate = False
    threading.excepthook = lambda raised: warning(
        "thread failed", error=raised.exc_value and describe(raised.exc_value)
    )


def silence_libraries() -> None:
    """Turn off the logs and warnings of libraries, which quote header values and addresses."""
    warnings.filterwarnings("ignore", module="pydicom|highdicom|pynetdicom")
    for name in (
        "pydicom",
        "highdicom",
        "pynetdicom",
        "dicomweb_client",
        "urllib3",
        "hl7",
        "celery",
        "kombu",
        "psycopg",
    ):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def describe(error: BaseException) -> str:
    """What went wrong and where. An exception's message may quote a patient's data, so only the system's are kept."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    kind = type(error).__name__
    if kind == "OperationalError" and hasattr(error, "orig"):
        return database_complaint(error)
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return kind
    return f"{kind} at {Path(frames[-1].filename).name}:{frames[-1].lineno}"


def database_complaint(error: BaseException) -> str:
    """The first line of what the driver said. PostgreSQL quotes a row's values in the later ones."""
    return " ".join(str(getattr(error, "orig", "")).partition("\n")[0].split())


def info(event: str, **fields: object) -> None:
    """Log ``event``, a fixed phrase, with ``fields`` as further keys of the line."""
    _logger.info(event, extra={"fields": fields})


def warning(event: str, **fields: object) -> None:
    """As :func:`info`, for something that an admin may need to know."""
    _logger.warning(event, extra={"fields": fields})


def announce(event: str, **fields: object) -> None:
    """As :func:`warning`, but it reaches standard error even from a worker or a command, which keep no log."""
    record = logging.makeLogRecord({"msg": event, "levelname": "WARNING", "fields": fields})
    sys.stderr.write(f"{_JsonLines().format(record)}\n")


def failure(event: str, **fields: object) -> None:
    """Log the exception that is being handled: its kind, and the lines of mmga that led to it. Never its message."""
    error = sys.exception()
    cause = {"error": describe(error), "frames": _own_frames(error)} if error else {"error": None}
    _logger.error(event, extra={"fields": fields | cause})


def _own_frames(error: BaseException) -> list[str]:
    """The module, line and function of each of mmga's frames, the outermost first."""
    frames = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("mmga."):
            frames.append(f"{module}:{line} in {frame.f_code.co_name}")
    return frames
