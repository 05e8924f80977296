"""``mmga analyze`` over many uncompressed studies."""

from collections.abc import Iterator

from batches import Batch, beside_pydicom
from bench import Bench
from table import Comparison, Target


def measure(bench: Bench) -> Iterator[Comparison]:
    batch = Batch("uncompressed", bench.studies(bench.count(16)), Target.at_most(4), peer_reads=8)
    return beside_pydicom(bench, [batch], tries=bench.count(3))
