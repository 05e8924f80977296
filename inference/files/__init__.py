"""What a person names on the command line: folders, DICOM files, DICOMDIRs, zip files and NIfTI volumes."""
