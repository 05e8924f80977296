"""The console's pages and API with a long ledger. It runs in this process: a socket would flatter the ratios."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from functools import partial

from bench import Bench, take_turns
from fastapi.testclient import TestClient
from ledgers import long_ledger
from table import Comparison, Target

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
_WORKLISTS = (
    "/queue",
    "/queue?order=oldest",
    "/queue?images=deleted",
    "/api/queue",
    "/follow-ups",
    "/follow-ups?show=due",
    "/follow-ups?show=overdue",
    "/follow-ups?show=done",
    "/api/follow-ups",
)


def measure(bench: Bench) -> Iterator[Comparison]:
    """The worklists are set beside a tenth of the studies, since a hundred would not fill their pages."""
    many = bench.count(100_000, smoke=4000)
    fewer = bench.count(10_000, smoke=3500)
    with ExitStack() as stack:
        clients = {}
        for count in (many, fewer, _FEW):
            console = stack.enter_context(long_ledger(bench, count))
            clients[count] = stack.enter_context(console.person())
        yield from _compare(bench, "Console", _PATHS, {count: clients[count] for count in (many, _FEW)})
        lists = dict.fromkeys(_WORKLISTS, "Case")
        yield from _compare(bench, "Queue and follow-ups", lists, {count: clients[count] for count in (many, fewer)})


def _compare(
    bench: Bench, title: str, paths: Mapping[str, str], clients: Mapping[int, TestClient]
) -> Iterator[Comparison]:
    """The median path, the worst, and any other that misses the target."""
    many, few = clients
    lines = []
    for path, text in paths.items():
        requests = [partial(_get, client, path.format(today=date.today()), text) for client in clients.values()]
        (_, *ours), (_, *theirs) = take_turns(1 + bench.count(15), *requests)  # The first compiles the template.
        lines.append(Comparison(f"`{path}`", ours, f"{few:,} studies", theirs, Target.at_most(2)))
    lines.sort(key=lambda line: line.ratio)
    ranks = {len(lines) // 2: f"the median of {len(lines)} paths, ", len(lines) - 1: "the worst, "}
    for rank, line in enumerate(lines):
        if rank in ranks or line.is_missed:
            yield replace(line, path=f"{title} with {many:,} studies: {ranks.get(rank, '')}{line.path}")


def _get(client: TestClient, path: str, text: str) -> None:
    answer = client.get(path)
    assert answer.status_code == 200 and text in answer.text, path
