"""DICOM over TLS 1.2 or later. Both ends show a certificate, and only the configured authorities are trusted."""

import ssl

from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings


def context(settings: Settings, *, server: bool) -> ssl.SSLContext:
    """A TLS context for the listener (``server``), or for a destination, whose certificate must then name its ``host``.

    Raises :class:`MmgaError` if a file in ``[tls]`` cannot be read or used.
    """
    files = settings.tls
    assert files, "the schema requires [tls] wherever tls = true"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version = ssl.TLSVersion.TLSv1_2
    tls.verify_mode = ssl.CERT_REQUIRED
    culprit = f"tls.trusted_certificates {files.trusted_certificates}"
    try:
        tls.load_verify_locations(files.trusted_certificates)
        culprit = f"tls.certificate {files.certificate} with tls.private_key {files.private_key}"
        tls.load_cert_chain(files.certificate, files.private_key, password="")
    except ssl.SSLError:
        raise MmgaError(f"cannot use {culprit}: it needs PEM, and a matching key with no pass phrase") from None
    except OSError as error:
        raise MmgaError(f"cannot read {culprit}: {error.strerror}") from None
    return tls
