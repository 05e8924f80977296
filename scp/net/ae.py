"""The node's application entity, and the SOP classes that it knows besides CT."""

from pydicom import uid
from pynetdicom import AE

from mmga.common.implementation import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from mmga.conf.settings import Settings

VERIFICATION = "1.2.840.10008.1.1"
DISCARDED_SOP_CLASSES = (
    uid.SecondaryCaptureImageStorage,
    uid.Comprehensive3DSRStorage,
    uid.ComprehensiveSRStorage,
    uid.EnhancedSRStorage,
    uid.BasicTextSRStorage,
    uid.XRayRadiationDoseSRStorage,
    uid.KeyObjectSelectionDocumentStorage,
    uid.GrayscaleSoftcopyPresentationStateStorage,
    uid.SegmentationStorage,
    uid.EncapsulatedPDFStorage,
    uid.RawDataStorage,
)
"""Accepted and not kept: the node's own results, and what else a PACS sends along when it forwards a CT study."""


def application_entity(settings: Settings) -> AE:
    """The node as either end of an association: its AE title, implementation and time limits, with no contexts yet."""
    ae = AE(settings.node.ae_title)
    ae.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    ae.implementation_version_name = IMPLEMENTATION_VERSION_NAME
    ae.connection_timeout = ae.acse_timeout = settings.timing.connect_timeout_s
    ae.network_timeout = ae.dimse_timeout = settings.timing.idle_timeout_s
    return ae
