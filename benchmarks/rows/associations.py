"""One association for each image, as some routers send."""

from collections.abc import Iterator

from bare_sender import time_sending
from bench import Bench
from table import Comparison, Target

from support.peers import run_orthanc


def measure(bench: Bench) -> Iterator[Comparison]:
    node = bench.node
    tries = 1 + bench.count(5)  # The first warms them up.
    slices = bench.sizes.slices
    ours = []
    theirs = []
    with run_orthanc(bench.new_folder()) as orthanc:
        for study in bench.studies(tries):
            theirs.append(time_sending(study.files, port=orthanc.port, called=orthanc.ae_title))
            ours.append(time_sending(study.files, port=node.port, called="MMGA"))
            node.wait_for_report(study)
        assert orthanc.count() == tries * slices
    path = f"Receiving {slices} slices, one association for each"
    yield Comparison(path, ours[1:], "Orthanc", theirs[1:], Target.faster(2))
