"""The ``mmga`` command: a module for each group of commands."""

from mmga.admin.cli.app import main

__all__ = ["main"]
