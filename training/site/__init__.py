"""A site's own studies: DICOM folders with boxes drawn in CVAT."""
