"""Who acts, for the audit trail."""

import os

import psutil


def local_user() -> str:
    """The system account that runs this process, and the person behind it if that is known from ``sudo``."""
    account = psutil.Process().username()
    person = os.environ.get("SUDO_USER")
    return f"user {person} as {account}" if person else f"user {account}"
