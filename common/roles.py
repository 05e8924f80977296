"""The roles of the console's users and tokens. The settings name them too, for single sign-on."""

import enum


class Role(enum.StrEnum):
    ADMIN = "admin"
    READER = "reader"
    RADIOLOGIST = "radiologist"
    """Of a user only: a reader who may also sign, and plan follow-ups."""
    SENDER = "sender"
    """Of a token only: it may store images, and see nothing."""
