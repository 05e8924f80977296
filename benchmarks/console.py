"""The console's pages and API with 100,000 studies, beside the same with 100: python benchmarks/console.py

Requests go to the application in this process, so the times leave out the socket, which would flatter the ratios.
"""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import date
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from mmga.conf.settings import Settings
from support.console import fill, open_console

PATHS = (
    "/",
    "/?order=newest",
    "/?verdict=not_flagged",
    "/?q=A0000042",
    "/?q=A",
    "/?q=oak",
    f"/?since={date.today()}",
    "/studies/42",
    "/operating-point?point=0.2",
    "/health",
    "/api/studies",
    "/api/studies/42",
    "/api/health",
    "/metrics",
)


def console_ratios(few=100, many=100_000, repeats=15):
    """For each path, the median CPU seconds with few studies and with many. Studies arrive at 100 a day."""
    with ExitStack() as stack:
        clients = []
        for count in (few, many):
            settings = Settings(node={"data_dir": stack.enter_context(tempfile.TemporaryDirectory())})
            console = stack.enter_context(open_console(settings))
            fill(console.site, count)
            clients.append(stack.enter_context(console.person()))
        return {path: [_seconds(client, path, repeats) for client in clients] for path in PATHS}


def _seconds(client, path, repeats):
    times = []
    for _ in range(repeats):
        began = time.process_time()
        assert client.get(path).status_code == 200
        times.append(time.process_time() - began)
    return statistics.median(times)


if __name__ == "__main__":
    print("| Path | 100 studies | 100,000 | Ratio |\n|---|---|---|---|")
    for path, (few_s, many_s) in console_ratios().items():
        print(f"| `{path}` | {few_s * 1000:.1f} ms | {many_s * 1000:.1f} ms | {many_s / few_s:.2f} |")
