"""``mmga analyze`` over compressed studies."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pydicom
from batches import Batch, beside_pydicom
from bench import Bench
from pydicom import uid
from studies import Study
from table import Comparison, Target

from support.scans import compressed, recode

_KINDS = {
    uid.JPEGLosslessSV1: ("JPEG Lossless", 6, "", Target.at_most(1)),
    uid.JPEGLSLossless: ("JPEG-LS", 6, "pyjpegls", Target.at_most(1)),  # pydicom's choice is three times as slow.
    uid.JPEG2000Lossless: ("JPEG 2000", 4, "", Target.faster(3)),
}
"""The name, the studies in a run, the peer's decoder, and the target."""


def measure(bench: Bench) -> Iterator[Comparison]:
    plain = bench.scan_at(2.5).files

    def encode(syntax: uid.UID) -> Study:
        images = map(pydicom.dcmread, plain)
        if syntax == uid.JPEGLosslessSV1:  # pydicom has no encoder for it.
            original = bench.save(images)
            recode(original.files, "jpeg-lossless")
        else:
            original = bench.save(compressed(images, syntax))
        assert pydicom.dcmread(original.files[0]).file_meta.TransferSyntaxUID == syntax
        return original

    with ThreadPoolExecutor() as threads:
        originals = list(threads.map(encode, _KINDS))
    batches = [
        Batch(name, bench.studies(bench.count(count), original), target, peer_reads=1, plugin=plugin)
        for original, (name, count, plugin, target) in zip(originals, _KINDS.values(), strict=True)
    ]
    return beside_pydicom(bench, batches, tries=bench.count(2))
