"""The console's pages and API with a long ledger. It runs in this process: a socket would flatter the ratios."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from functools import partial

from bench import Bench, take_turns
from fastapi.testclient import TestClient
from table import Comparison, Target

from mmga.conf.settings import Settings
from support.console import fill, open_console

_FEW = 100
_PATHS = {
    "/": "Case",
    "/?order=newest": "Case",
    "/?verdict=not_flagged": "Case",
    "/?q=A0000042": "Case42",
    "/?q=A": "Case",
    "/?q=oak": "Oak",
    "/?since={today}": "Case",
    "/studies/42": "Case42",
    "/operating-point?point=0.2": "0.2",
    "/health": "results",
    "/api/studies": "Case",
    "/api/studies/42": "Case42",
    "/api/health": "results",
    "/metrics": "mmga_",
}
"""With something that the answer must hold."""


def measure(bench: Bench) -> Iterator[Comparison]:
    """The median path, the worst, and any other that misses the target."""
    many = bench.count(100_000, smoke=2 * _FEW)
    today = date.today()
    lines = []
    with ExitStack() as stack:
        clients = []
        for count in (many, _FEW):
            console = stack.enter_context(open_console(Settings(node={"data_dir": bench.new_folder()})))
            fill(console.site, count)
            clients.append(stack.enter_context(console.person()))
        for path, text in _PATHS.items():
            requests = [partial(_get, client, path.format(today=today), text) for client in clients]
            (_, *ours), (_, *theirs) = take_turns(1 + bench.count(15), *requests)  # The first compiles the template.
            lines.append(Comparison(f"`{path}`", ours, f"{_FEW} studies", theirs, Target.at_most(2)))
    lines.sort(key=lambda line: line.ratio)
    ranks = {len(lines) // 2: f"the median of {len(lines)} paths, ", len(lines) - 1: "the worst, "}
    for rank, line in enumerate(lines):
        if rank in ranks or line.is_missed:
            yield replace(line, path=f"Console with {many:,} studies: {ranks.get(rank, '')}{line.path}")


def _get(client: TestClient, path: str, text: str) -> None:
    answer = client.get(path)
    assert answer.status_code == 200 and text in answer.text, path
