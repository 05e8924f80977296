"""DICOM files in, studies of axial stacks out. Imports no torch."""
