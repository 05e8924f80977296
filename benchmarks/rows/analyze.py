"""``mmga analyze`` over many uncompressed studies."""

from collections.abc import Iterator

from avx2 import is_held_to_avx2
from batches import Batch, beside_pydicom
from bench import Bench
from table import Comparison, Target


def measure(bench: Bench) -> Iterator[Comparison]:
    target = Target.at_most(3 if is_held_to_avx2() else 2)
    originals = {slice_mm: bench.scan_at(slice_mm) for slice_mm in (1, 2.5, 5)}
    batches = [
        Batch(f"{len(each.files)} slices of {mm} mm", bench.studies(bench.count(12), each), target, peer_reads=6)
        for mm, each in originals.items()
    ]
    return beside_pydicom(bench, batches, tries=bench.count(2))
