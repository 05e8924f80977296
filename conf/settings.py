"""Read a config file, or say in one line what is wrong with it."""

import re
import tomllib
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from mmga.common.errors import MmgaError
from mmga.conf import DEFAULT_FILE, LOCAL_FILE
from mmga.conf.schema import Settings

__all__ = ["DEFAULT_FILE", "Settings", "config_file", "load_settings"]

_SECRET = re.compile(r"pass|token|url|secret|@", re.IGNORECASE)
"""A line or a key that may hold a credential. Its value is never quoted, since errors end up in logs."""
_ADVICE = {
    "Cannot declare": "Put these keys under the heading that is there already",
    "Cannot overwrite": 'Set a key once under each heading, and see that its heading does not start with "#"',
    "Invalid value": 'Text needs "straight quotes", and true and false are in lower case',
}
"""By how tomllib's message starts."""


def config_file(path: Path | None) -> Path | None:
    """Return the file that :func:`load_settings` reads for ``path``, or None if it gives the defaults."""
    return path or (LOCAL_FILE if LOCAL_FILE.exists() else None)


def load_settings(path: Path | None = None) -> Settings:
    """Return the settings in ``path``; with no path, those in ``./mmga.toml`` if there is one, else the defaults.

    Raises :class:`MmgaError`, with one line that names the key, if the file cannot be read or is not valid.
    """
    path = config_file(path)
    if path is None:
        return Settings()
    try:
        return Settings.model_validate(_read(path), context=path.parent)
    except ValidationError as error:
        # A misspelt key also makes the right one go missing, and the misspelling is the cause.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise MmgaError(f"{path}: {_explain(first)}") from None


def _read(path: Path) -> dict[str, object]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise MmgaError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise MmgaError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"at line (\d+)", str(error))
        lines = text.split("\n")
        line = lines[int(found[1]) - 1] if found else lines[-1]
        quote = "" if _SECRET.search(line) else f": {line[:80]!a}"
        advice = "".join(f". {words}" for start, words in _ADVICE.items() if str(error).startswith(start))
        raise MmgaError(f"{path} is not valid TOML: {error}{quote}{advice}") from None


def _explain(error: ErrorDetails) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in error["loc"]).removeprefix(".")
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    match error["type"]:
        case "extra_forbidden":
            return f"unknown key {key!r}"
        case "missing":
            return f"{key} is missing"
        case "tuple_type" if "." in key:
            message = "should be a list in brackets"
        case "tuple_type":
            return f"{key} is a list: start each entry with [[{key}]]"
        case "model_type":
            return f"{key} should be a table of keys, under a heading in brackets"
        case "string_pattern_mismatch":
            message = 'should be "auto", "cpu", "cuda" or "cuda:N"'
    if isinstance(error["input"], dict) or _SECRET.search(f"{key} {error['input']}"):
        return f"{key}: {message}" if key else message
    return f"{key} = {error['input']!r}: {message}"
