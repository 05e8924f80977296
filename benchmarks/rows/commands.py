"""The commands that should answer at once."""

import sys
from collections.abc import Iterator

from bench import Bench, take_turns
from table import Comparison, Target

from support.commands import MMGA


def measure(bench: Bench) -> Iterator[Comparison]:
    config = bench.node.config

    def ask(*words: object, says: str) -> None:
        printed = bench.run(MMGA, *words)
        assert says in printed, printed

    helping, status, theirs = take_turns(
        bench.count(15),
        lambda: ask("--help", says="analyze"),
        lambda: ask("status", "--config", config, says="Node: running"),
        lambda: bench.run(sys.executable, "-c", "import pydicom"),
    )
    for path, ours in (("`mmga --help`", helping), ("`mmga status`", status)):
        yield Comparison(path, ours, "`import pydicom`", theirs, Target.at_most(2))
