"""The public CT data in ``../shared``, beside the checkout. A test that needs it skips without it, and says so."""

import functools
import os
import tarfile
import tempfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGES = sorted(path.name for path in (CHECKOUT / "mmga").iterdir() if path.is_symlink())
"""The folders at the top that install under ``mmga``."""
IMPORT_PATH = os.pathsep.join([str(CHECKOUT), str(CHECKOUT / "tests")])
"""The PYTHONPATH with which a child process imports this checkout and its test support."""
SHARED = CHECKOUT.parent / "shared"


def shared_path(relative):
    """A file or folder, such as ``shared_path("ct/labelled")``."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs the CT data in ../shared/{relative}")
    return path


def dicom_archive(name):
    """The folder of an archive in ``ct/dicom``, such as ``"kits-00000-plain"``. Tests share it: only read it."""
    return Path(_unpacked(shared_path(f"ct/dicom/{name}.tar.xz")).name)


@functools.cache
def _unpacked(archive):
    folder = tempfile.TemporaryDirectory(prefix="mmga-tests-")
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python has no filters.
        tar.extractall(folder.name)
    return folder
