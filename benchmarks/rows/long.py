"""Ten times the slices, through a node of its own, whose peak memory no other row has raised."""

from collections.abc import Iterator

from bench import Bench
from live_node import live_node
from studies import resliced
from table import Comparison, Target

from mmga.training.data.dicom_export import export_series


def measure(bench: Bench) -> Iterator[Comparison]:
    count = 10 * bench.sizes.slices
    original = bench.save(export_series(resliced(bench.body, count, lengths=4)))
    with live_node(bench.new_folder()) as node:
        _, *short = (node.send_and_wait(bench.study()) for _ in range(1 + bench.count(3)))
        short_mb = node.peaks_mb()
        long = [node.send_and_wait(bench.study(original)) for _ in range(bench.count(3))]
        long_mb = node.peaks_mb()
    peer = f"{bench.sizes.slices} slices"
    for end, field in (("analysed", "analysed_s"), ("report stored", "stored_s")):
        ours, theirs = ([getattr(timings, field) for timings in tries] for tries in (long, short))
        yield Comparison(f"{count:,} slices, first sent to {end}", ours, peer, theirs, Target.at_most(10))
    for name, limit, *peaks in zip(("worker", "listener's process"), (700, 200), long_mb, short_mb, strict=True):
        path = f"{count:,} slices, peak memory of the {name}"
        yield Comparison(path, peaks[:1], peer, peaks[1:], Target.under_mb(limit), "MB")
