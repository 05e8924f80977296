"""What a study costs the node, the throughput of one and two workers, and what follows for a million studies.

    python benchmarks/cluster.py

``mmga serve``, ``mmga worker``, PostgreSQL, Redis and Orthanc run on this machine, and the pipeline is the real one.
Each round sends a backlog with no worker running, and then starts the workers. Run nothing else meanwhile.
"""

import argparse
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from bench import FULL, SMOKE, Bench, timed
from node_log import events, moment

from mmga.training.data.dicom_export import export_series
from support.commands import MMGA, save_series, write_config
from support.peers import free_port, run_orthanc, storescu, wait_until
from support.servers import run_postgres, run_redis

STUDIES = 1_000_000
DAY_S = 86400
CORES_A_MACHINE = 16


@dataclass(frozen=True)
class Figures:
    """For each study, but for the rates."""

    cpu_s: dict[str, float]
    receiving_s: float
    delivering_s: float
    study_bytes: float
    ledger_bytes: float
    a_second: dict[int, float]
    """By the number of workers."""
    worker_bytes: float


@contextmanager
def command(name, config, log):
    words = [MMGA, name, "--config", config]
    with log.open("w") as output, subprocess.Popen(words, stdout=output, stderr=output) as process:
        try:
            yield process
            process.terminate()
            assert process.wait(timeout=120) == 0, log.read_text()
        finally:
            process.kill()


def wait_for(process, log, event, count=1):
    def is_over():
        time.sleep(0.1)
        return process.poll() is not None or len(events(log, event)) >= count

    wait_until(is_over, timeout_s=1200, what=event)
    assert process.poll() is None, log.read_text()


def process_tree(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


class Meter:
    """The CPU seconds of some servers, with their children living and ended, within ``with`` blocks."""

    def __init__(self, servers):
        self.servers = servers
        self.cpu_s = Counter()

    def _read(self):
        return {
            name: sum(sum(each.cpu_times()[:4]) for each in process_tree(top)) for name, top in self.servers.items()
        }

    def __enter__(self):
        self.cpu_s.subtract(self._read())

    def __exit__(self, *error):
        self.cpu_s.update(self._read())


def send_backlog(bench, port, count, meter):
    """The seconds and bytes of each study."""
    for _ in range(count):
        scan = save_series(export_series(bench.body), bench.root / "scan")
        with meter:
            seconds = timed(storescu, scan, port=port)
        yield seconds, sum(path.stat().st_size for path in scan.iterdir())
        shutil.rmtree(scan)


def work_off(root, config, count, meter, *, until):
    """Studies a second, and a worker's bytes of memory. Each worker's first study, which is slower, is left out."""
    logs = [root / f"worker-{count}-{index}.log" for index in range(count)]
    with ExitStack() as stack:
        workers = [stack.enter_context(command("worker", config, log)) for log in logs]
        wait_for(workers[0], logs[0], "ready")
        with meter:
            until()
        memory = sum(each.memory_info().rss for each in process_tree(workers[0]))
    times = [[moment(event) for event in events(log, "answered")] for log in logs]
    return sum((len(each) - 1) / (each[-1] - each[0]) for each in times if len(each) > 1), memory


def ledger_bytes(postgres, database):
    """Of the rows that outlive the images."""
    tables = postgres.ask("SELECT tablename FROM pg_tables WHERE schemaname = 'public'", database)
    sizes = (f"SELECT sum(pg_column_size(t.*)) FROM {name} t" for (name,) in tables if name != "instances")
    return sum(postgres.ask(size, database)[0][0] or 0 for size in sizes)


def measure(bench, *, each):
    root = bench.root
    port = free_port()
    log = root / "node.log"
    with run_postgres(durable=True) as postgres, run_redis() as redis, run_orthanc(root / "orthanc") as pacs:
        config = write_config(root, port=port, pacs=pacs)
        url = postgres.new_database()
        with config.open("a") as file:
            file.write(f'[inference]\nthreads = 1\n[cluster]\ndatabase_url = "{url}"\nbroker_url = "{redis.url}"\n')
        with command("serve", config, log) as node:
            wait_for(node, log, "listening")
            meter = Meter({"the node": node, "PostgreSQL": postgres.process, "Redis": redis.process})
            sent = []
            rates = {}
            for count in (1, 2):
                sent += send_backlog(bench, port, each * count, meter)
                all_delivered = partial(wait_for, node, log, "delivered", len(sent))
                rates[count], memory = work_off(root, config, count, meter, until=all_delivered)
        assert [event["detail"].split()[0] for event in events(log, "analysed")] == ["flagged"] * len(sent)
        assert pacs.get("/statistics")["CountStudies"] == len(sent)
        rows = ledger_bytes(postgres, url.rpartition("/")[2])
    reported_at = {event["study"]: moment(event) for event in events(log, "reported")}
    return Figures(
        {name: seconds / len(sent) for name, seconds in meter.cpu_s.items()},
        statistics.median(seconds for seconds, _ in sent),
        statistics.median(moment(event) - reported_at[event["study"]] for event in events(log, "delivered")),
        sent[0][1],
        rows / len(sent),
        rates,
        memory,
    )


def table(heading, *rows):
    lines = [heading, ["---"] * len(heading), *rows]
    print("", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n")


def print_measured(found):
    table(
        ["Measured", "Figure"],
        *([f"CPU of {name}, for each study", f"{seconds:.3f} s"] for name, seconds in found.cpu_s.items()),
        ["Receiving a study on one association", f"{found.receiving_s:.2f} s"],
        ["Delivering its report", f"{found.delivering_s:.2f} s"],
        ["A study's images", f"{found.study_bytes / 1e6:.0f} MB"],
        ["Its lasting rows in the ledger", f"{found.ledger_bytes / 1e3:.1f} kB"],
        ["One worker", f"{found.a_second[1] * 60:.1f} studies a minute"],
        ["Two workers", f"{found.a_second[2] * 60:.1f} studies a minute"],
        ["A worker's memory", f"{found.worker_bytes / 1e9:.1f} GB"],
    )


def print_projection(found):
    a_worker = found.a_second[2] / 2
    ceilings = {f"One core for {name}": 1 / max(seconds, 1e-4) for name, seconds in found.cpu_s.items()}
    ceilings["Deliveries to one destination"] = 1 / found.delivering_s
    links = {f"A link of {gbits} Gbit/s": gbits * 1e9 / 8 / found.study_bytes for gbits in (1, 10)}
    rows = sorted((ceilings | links).items(), key=lambda item: item[1])
    table(
        ["Projected ceiling", "Studies a second", "Workers that reach it", "Days for a million"],
        *([name, f"{rate:.1f}", math.ceil(rate / a_worker), f"{STUDIES / rate / DAY_S:.1f}"] for name, rate in rows),
    )
    ceilings["A link of 10 Gbit/s"] = links["A link of 10 Gbit/s"]
    plans = []
    for machines in (1, 2, 4):
        limits = {"The workers": machines * CORES_A_MACHINE * a_worker, **ceilings}
        first = min(limits, key=limits.get)
        rate = limits[first]
        traffic = rate * found.study_bytes
        days = f"{STUDIES / rate / DAY_S:.1f}"
        plans.append([machines, days, f"{traffic * 8 / 1e9:.1f}", f"{traffic * DAY_S / 1e12:.0f}", first])
    table([f"Machines of {CORES_A_MACHINE} cores", "Days", "Gbit/s", "Spool, TB a day", "Limit"], *plans)
    table(
        ["A million studies, projected", "Figure"],
        ["Analysis", f"{STUDIES / a_worker / DAY_S:.0f} core-days"],
        ["Images through the node", f"{STUDIES * found.study_bytes / 1e12:.0f} TB"],
        ["Ledger, before indexes", f"{STUDIES * found.ledger_bytes / 1e9:.1f} GB"],
        ["Saturates first, at 1 Gbit/s", rows[0][0]],
        ["Saturates first, at 10 Gbit/s", min(ceilings, key=ceilings.get)],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=8, help="for each worker, in each round")
    parser.add_argument("--smoke", action="store_true", help="tiny studies, to show that it runs")
    options = parser.parse_args()
    if options.studies < 2:
        parser.error("--studies should be at least 2")
    sizes = SMOKE if options.smoke else FULL
    print(f"Each study is {sizes.slices} slices of {sizes.size_px} x {sizes.size_px}.", flush=True)
    with tempfile.TemporaryDirectory(prefix="mmga-cluster-") as folder:
        found = measure(Bench(Path(folder), sizes), each=2 if options.smoke else options.studies)
        print_measured(found)
        print_projection(found)


if __name__ == "__main__":
    main()
