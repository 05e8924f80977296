import pytest

from support.findings import write_source


@pytest.fixture
def source(tmp_path):
    return write_source(tmp_path / "source.dcm", PatientName="Doe^Jane", PatientID="P1", AccessionNumber="A1")
