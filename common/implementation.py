"""How mmga names itself to DICOM peers (PS3.7 D.3.3.2) and in the file meta of what it writes (PS3.10 7.1)."""

IMPLEMENTATION_CLASS_UID = "2.25.87485955932425922250527132313678523649"
"""Made once from a random UUID (PS3.5 B.2). It stays the same in every release."""
IMPLEMENTATION_VERSION_NAME = "MMGA_0.4"
"""At most 16 characters."""
