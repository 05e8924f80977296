"""Instances from another process on the data folder."""

from io import BytesIO

import pytest
from pydicom.uid import MRImageStorage, SecondaryCaptureImageStorage

from mmga.scp.operations.status import read_audit
from mmga.scp.workflow.local_import import local_import
from support.node_peers import text_of
from support.node_toy import scan


def as_file(image):
    image.save_as(file := BytesIO(), enforce_file_format=True)
    return BytesIO(file.getvalue())


def store(batch, images):
    return [batch.store(as_file(image)).status for image in images]


def test_a_complete_batch_is_a_released_association_even_if_the_node_was_down(idle_rig, pacs):
    with local_import(idle_rig.configure(), sender="WEB", origin="token 1", watched=False) as batch:
        assert store(batch, scan(left=20, matrix=200)) == [0] * 8
    rig = idle_rig.start()
    rig.advance(0)
    rig.advance(1)
    assert "Possible left" in text_of(*pacs.reports)
    assert [it["actor"] for it in read_audit(rig.settings) if it["action"] == "received"] == ["WEB at token 1"]
    rig.advance(5 * 86400)
    assert (list(rig.data_dir.glob("handed/*")), rig.status().problems) == ([], ())


def test_an_open_or_broken_batch_waits_and_outlives_a_restart(rig, pacs):
    with pytest.raises(KeyError), local_import(rig.settings, sender="WEB", origin="test") as batch:
        store(batch, scan(left=20)[:4])
        rig.advance(0)
        rig.start().advance(0)
        store(batch, scan(left=20)[4:])
        raise KeyError
    rig.advance(0)
    rig.advance(59)
    assert (pacs.stored, len(rig.images())) == ([], 8)
    rig.advance(1)
    assert "Possible left" in text_of(*pacs.reports)


def test_the_limits_and_refusals_are_those_of_c_store(idle_rig):
    rig = idle_rig.start(limits={"instance_mb": 1, "series_instances": 2})
    with local_import(rig.settings, sender="WEB", origin="test") as batch:
        assert batch.store(BytesIO(b"no DICOM")).status == 0xC000
        odd = [{"SOPClassUID": SecondaryCaptureImageStorage}, {"SOPClassUID": MRImageStorage}, {"matrix": 800}]
        images = [scan(**each)[0] for each in (*odd, {"SeriesInstanceUID": ""})]
        assert store(batch, images + scan()[:4]) == [0, 0, 0xC001, 0xC000, 0, 0, 0, 0xC001]
    rig.advance(0)
    with local_import(rig.settings, sender="WEB", origin="test") as batch:
        assert store(batch, scan()[4:5]) == [0xC001]
    with local_import(rig.configure(limits={"min_free_mb": 1 << 40}), sender="WEB", origin="test") as batch:
        assert store(batch, scan(2)[:1]) == [0xA700]
    assert len(rig.images()) == 3
