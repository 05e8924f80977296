"""The kinds of result object, by the names that the config gives them."""

from pydicom import uid

from mmga.conf.destinations import ObjectKind

SOP_CLASS: dict[ObjectKind, str] = {
    "sr": uid.Comprehensive3DSRStorage,
    "sc": uid.SecondaryCaptureImageStorage,
    "gsps": uid.GrayscaleSoftcopyPresentationStateStorage,
    "kos": uid.KeyObjectSelectionDocumentStorage,
    "seg": uid.SegmentationStorage,
}
KIND = {sop_class: kind for kind, sop_class in SOP_CLASS.items()}
