"""What the demo sends of files that the reader takes, but that are not as the standard wants them."""

import pydicom
import pytest
from pydicom.uid import CTImageStorage, JPEGLSLossless
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, evt

from mmga.admin.demo.peers import LOOPBACK, send
from mmga.admin.demo.scans import own_scan
from mmga.common.errors import MmgaError
from mmga.common.terminal import progress
from mmga.training.data.dicom_export import export_series
from support import scans


@pytest.fixture
def images():
    return export_series(scans.block(2))


@pytest.fixture
def send_folder(tmp_path):
    """Send ``tmp_path`` as the demo does, and give what arrived."""
    arrived = []
    receiver = AE()
    receiver.add_supported_context(CTImageStorage, ALL_TRANSFER_SYNTAXES)
    handlers = [(evt.EVT_C_STORE, lambda event: arrived.append(event.dataset) or 0)]
    _, port = receiver.start_server((LOOPBACK, 0), block=False, evt_handlers=handlers).server_address

    def run():
        list(send(own_scan(tmp_path, progress()), port=port, called="MMGA"))
        return arrived

    yield run
    receiver.shutdown()


@pytest.mark.parametrize("implicit", [True, False])
def test_files_without_file_meta_are_sent(tmp_path, images, send_folder, implicit):
    for image in images:
        del image.file_meta
        pydicom.dcmwrite(tmp_path / str(image.InstanceNumber), image, implicit_vr=implicit, little_endian=True)

    assert [each.PixelData for each in send_folder()] == [each.PixelData for each in images]


def test_a_truncated_file_is_named_and_left_out(tmp_path, images, send_folder, capsys):
    paths = scans.save(scans.compressed(images, JPEGLSLossless), tmp_path)
    scans.truncate(paths[0])

    assert scans.uids_of(send_folder()) == scans.uids_of(images[1:])
    assert capsys.readouterr().err == f"mmga: {paths[0]} has truncated pixel data\n"


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_a_file_that_cannot_be_sent_is_named(tmp_path, images, send_folder):
    scans.save(scans.changed(images[:1], SOPInstanceUID="1" * 65), tmp_path)

    with pytest.raises(MmgaError, match=r"0000\.dcm is too far outside the standard to send: .* 64 characters"):
        send_folder()
