import pytest

from mmga.training.data.dicom_export import export_series
from support import scans


@pytest.fixture
def body():
    return scans.block()


@pytest.fixture
def images(body):
    return export_series(body)


@pytest.fixture
def read(tmp_path):
    """Save instances into ``tmp_path``, and read all that is there as one study."""

    def save_and_read(images):
        scans.save(images, tmp_path)
        return scans.read_study(tmp_path)

    return save_and_read
