"""The settings schema and the commented default file."""

from pathlib import Path

DEFAULT_FILE = Path(__file__).with_name("default.toml")
"""The commented file that ``mmga init`` copies."""
LOCAL_FILE = Path("mmga.toml")
"""Where ``mmga init`` writes, and what is read when no file is named."""
