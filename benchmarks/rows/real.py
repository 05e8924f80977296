"""``mmga analyze`` over two public scans, as they were published. No network has learnt from either."""

from collections.abc import Iterator

from batches import Batch, beside_pydicom
from bench import Bench, Record, verdicts
from studies import REAL_ARCHIVES, real_images
from table import Comparison


def measure(bench: Bench) -> Iterator[Comparison]:
    originals = {name: bench.save(real_images(name)) for name in REAL_ARCHIVES}
    batches = [
        Batch(f"`{name}`, {len(original.files)} slices", bench.studies(bench.count(16), original), check=_is_assessed)
        for name, original in originals.items()
    ]
    return beside_pydicom(bench, batches, tries=bench.count(2))


def _is_assessed(record: Record) -> None:
    assert "not_assessed" not in verdicts(record), record
