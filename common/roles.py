"""The roles of the console's users and tokens. The settings name them too, for single sign-on."""

import enum


class Role(enum.StrEnum):
    ADMIN = "admin"
    READER = "reader"
    SENDER = "sender"
    """Of a token only: it may store images, and see nothing."""
