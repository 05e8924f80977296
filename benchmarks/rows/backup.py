"""``mmga backup`` of a data folder that holds many reports."""

from collections.abc import Iterator

from bench import Bench
from ledgers import FILES_A_REPORT, delete_reports, run_command, with_reports
from table import Comparison, tenfold

from mmga.scp.operations.backup import BackupManifest


def measure(bench: Bench) -> Iterator[Comparison]:
    whole, paused = {}, {}
    for count in (bench.count(1000, smoke=50), bench.count(10_000, smoke=100)):
        target = bench.new_folder()
        settings = with_reports(bench, count)
        timings = run_command(settings, "backup", target)
        manifest = BackupManifest.model_validate_json((target / "backup.json").read_bytes())
        assert len(manifest.checksums) == count * FILES_A_REPORT + 1
        assert all((target / name).stat().st_size for name in manifest.checksums)
        whole[count], paused[count] = [timings.whole_s], [timings.paused_s]
        delete_reports(settings.node.data_dir)
        delete_reports(target)
    yield tenfold("`mmga backup`", "studies", whole)
    yield tenfold("The node's pause for a backup", "studies", paused)
