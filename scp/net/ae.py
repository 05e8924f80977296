"""The node's application entity, and which SOP classes are for storage."""

from pydicom import config
from pydicom.uid import UID
from pynetdicom import AE

from mmga.common.implementation import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from mmga.conf.settings import Settings

VERIFICATION = "1.2.840.10008.1.1"


def is_storage_class(sop_class_uid: str) -> bool:
    """Whether instances may be stored under it. A private class, or one of a later edition, is taken to be such.

    >>> [is_storage_class(each) for each in ("1.2.840.10008.5.1.4.1.1.128", "1.3.12.2.1107.5.9.1", VERIFICATION)]
    [True, True, False]
    """
    sop_class = UID(sop_class_uid, validation_mode=config.IGNORE)
    if not sop_class.type:
        return bool(sop_class)
    return sop_class.type == "SOP Class" and "Storage" in sop_class.name and "Commitment" not in sop_class.name


def application_entity(settings: Settings) -> AE:
    """The node as either end of an association: its AE title, implementation and time limits, with no contexts yet."""
    ae = AE(settings.node.ae_title)
    ae.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    ae.implementation_version_name = IMPLEMENTATION_VERSION_NAME
    ae.connection_timeout = ae.acse_timeout = settings.timing.connect_timeout_s
    ae.network_timeout = ae.dimse_timeout = settings.timing.idle_timeout_s
    return ae
