"""Many senders at once, each with a short study."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from bench import Bench, timed
from studies import Study, real_anatomy
from table import Comparison, Target

from mmga.training.data.dicom_export import export_series
from support.peers import run_orthanc, storescu


def measure(bench: Bench) -> Iterator[Comparison]:
    node = bench.node
    tries = 1 + bench.count(2)  # The first warms them up.
    senders = bench.count(24, smoke=3)
    slices = bench.count(51, smoke=40)
    original = bench.save(export_series(real_anatomy(slices, bench.sizes.size_px)))
    ours = []
    theirs = []
    with run_orthanc(bench.new_folder()) as orthanc:
        for _ in range(tries):
            studies = bench.studies(senders, original)
            theirs.append(timed(_send_at_once, studies, port=orthanc.port, called=orthanc.ae_title))
            ours.append(timed(_send_at_once, studies, port=node.port, called="MMGA"))
            for study in studies:
                node.wait_for_report(study)
        assert orthanc.count() == tries * senders * slices
    path = f"Receiving from {senders} senders at once, {slices} slices each"
    yield Comparison(path, ours[1:], "Orthanc", theirs[1:], Target.faster(2))


def _send_at_once(studies: Sequence[Study], *, port: int, called: str) -> None:
    with ThreadPoolExecutor(len(studies)) as threads:
        list(threads.map(lambda study: storescu(study.folder, port=port, called=called), studies))
