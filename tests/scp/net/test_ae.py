"""How the node names itself."""

from pydicom.filereader import read_file_meta_info
from pydicom.uid import UID

from mmga.common.implementation import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from support.node_peers import association
from support.node_toy import scan

OURS = (IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME)


def test_the_node_gives_its_own_implementation_as_scp_and_in_every_file(rig):
    assert UID(IMPLEMENTATION_CLASS_UID).is_valid
    with association(rig.node.port) as assoc:
        assert (assoc.acceptor.implementation_class_uid, assoc.acceptor.implementation_version_name) == OURS
    rig.send(scan(left=20), then_s=1)
    results = list(rig.data_dir.glob("studies/1/report-*/*.dcm"))
    assert results
    for path in (*rig.images(), *results):
        meta = read_file_meta_info(path)
        assert (meta.ImplementationClassUID, meta.ImplementationVersionName) == OURS
