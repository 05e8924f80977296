"""``mmga erase`` of one patient among many."""

from collections.abc import Iterator

from bench import Bench
from ledgers import delete_reports, run_command, with_reports
from table import Comparison, tenfold

from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.tables import StudyRow


def measure(bench: Bench) -> Iterator[Comparison]:
    whole, paused = {}, {}
    for count in (bench.count(1000, smoke=50), bench.count(10_000, smoke=100)):
        settings = with_reports(bench, count)
        whole[count], paused[count] = zip(*(_erase(settings, 10 * n + 1) for n in range(bench.count(2))), strict=True)
        delete_reports(settings.node.data_dir)
    yield tenfold("`mmga erase` of one patient", "studies", whole)
    yield tenfold("The node's pause for an erasure", "studies", paused)


def _erase(settings: Settings, number: int) -> tuple[float, float]:
    timings = run_command(settings, "erase", "--patient-id", f"P{number}", "--yes")
    results = settings.node.data_dir / "results"
    with open_transaction(settings) as tx:
        assert not (tx.get(StudyRow, number) or (results / f"study-{number}").exists())
        assert tx.get(StudyRow, number + 2) and (results / f"study-{number + 2}").exists()
    return timings
