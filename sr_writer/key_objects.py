"""The key slices as a Key Object Selection Document (PS3.3 A.35.4, PS3.16 TID 2010)."""

from highdicom import ko
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from mmga.inference.data.findings import StudyFindings
from mmga.sr_writer import wording
from mmga.sr_writer.content import observer
from mmga.sr_writer.objects import common_arguments
from mmga.sr_writer.predecessor import PredecessorDocument, key_slices
from mmga.sr_writer.source_datasets import SourceDatasets, each_once


def key_object_selections(
    findings: StudyFindings, *, series_number: int, replaces: PredecessorDocument | None
) -> list[Dataset]:
    """One, if a slice is flagged or was. It cites only the CT, since a destination may take no other result."""
    slices = each_once(key_slices(findings, predecessor=replaces).values())
    if not slices:
        return []
    sources = SourceDatasets(slices, study_uid=findings.study_uid)
    changes = wording.replacement(findings, replaces) if replaces else []
    description = " ".join([*changes, wording.impression(findings), findings.algorithm.notice])
    document = ko.KeyObjectSelectionDocument(
        sources.images,
        ko.KeyObjectSelection(
            codes.DCM.OfInterest, sources.images, observer_device_context=observer(), description=description
        ),
        series_instance_uid=generate_uid(None),
        series_number=series_number,
        instance_number=1,
        **common_arguments(findings),
    )
    for item in document.ContentSequence:
        if item.ValueType == "IMAGE":
            del item.ConceptNameCodeSequence  # TID 2010 allows no purpose of reference.
    sources.cite_sources(document)
    return [document]
