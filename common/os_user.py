"""Who acts, for the audit trail."""

import os

import psutil


def local_user() -> str:
    """The actor, where a caller names none."""
    account, person = psutil.Process().username(), os.environ.get("SUDO_USER")
    return f"user {person} as {account}" if person else f"user {account}"
