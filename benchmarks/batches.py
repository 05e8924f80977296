"""What each further study adds to ``mmga analyze``, beside pydicom reading and decoding it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

import pydicom
from bench import Bench, Record, check_nodule, take_turns
from studies import Study
from table import Comparison, Target


@dataclass(frozen=True)
class Batch:
    name: str
    studies: Sequence[Study]
    target: Target | None = None
    check: Callable[[Record], None] = check_nodule
    peer_reads: int | None = None
    """How many of the studies pydicom decodes in a try. By default all."""
    plugin: str = ""
    """By default pydicom's own choice."""


def beside_pydicom(bench: Bench, batches: Sequence[Batch], *, tries: int) -> Iterator[Comparison]:
    """Each run starts with the same study, and the time for that alone is taken off. That leaves out the start-up."""
    first = bench.study(bench.scan_at(5))

    def analyze(batch: Batch) -> None:
        record, *further = bench.analyze([first, *batch.studies])
        check_nodule(record)
        for record in further:
            batch.check(record)

    works = [partial(work, batch) for batch in batches for work in (analyze, _decode)]
    alone, *times = take_turns(tries, partial(analyze, Batch("", [])), *works)
    for batch, analysing, decoding in zip(batches, times[::2], times[1::2], strict=True):
        ours = [(seconds - median(alone)) / len(batch.studies) for seconds in analysing]
        theirs = [seconds / len(batch.studies[: batch.peer_reads]) for seconds in decoding]
        path = f"`mmga analyze`, each further study: {batch.name}"
        yield Comparison(path, ours, "pydicom reading and decoding it, on one core", theirs, batch.target)


def _decode(batch: Batch) -> None:
    for study in batch.studies[: batch.peer_reads]:
        for image in map(pydicom.dcmread, study.files):
            image.pixel_array_options(decoding_plugin=batch.plugin)
            assert image.pixel_array.shape == (image.Rows, image.Columns)
