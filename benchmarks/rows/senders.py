"""Many senders at once, each with a short study."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from bench import Bench, timed
from studies import Study, resliced
from table import Comparison

from mmga.training.data.dicom_export import export_series
from support.peers import run_orthanc, storescu


def measure(bench: Bench) -> Iterator[Comparison]:
    node = bench.node
    tries = bench.count(2)
    senders = bench.count(25, smoke=3)
    slices = bench.count(51, smoke=40)
    original = bench.save(export_series(resliced(bench.phantom, slices)))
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
    yield Comparison(f"Receiving from {senders} senders at once, {slices} slices each", ours, "Orthanc", theirs)


def _send_at_once(studies: Sequence[Study], *, port: int, called: str) -> None:
    with ThreadPoolExecutor(len(studies)) as threads:
        list(threads.map(lambda study: storescu(study.folder, port=port, called=called), studies))
