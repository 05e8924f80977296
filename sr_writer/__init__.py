"""Findings in, DICOM result objects out. No sockets and no torch."""
