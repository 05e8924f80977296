"""Associations, DIMSE messages, TLS and DICOMweb clients. No database."""
