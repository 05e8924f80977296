"""The density that decides on an adenoma is the one without contrast, whichever series came first."""

import pytest

from support.console import open_console
from support.node_density import DensityAnalyser
from support.node_peers import text_of
from support.node_toy import scan

PLAIN = scan(series=1, left=20)
ENHANCED = scan(series=2, left=20)


@pytest.mark.parametrize(
    ("first", "pause_s", "second", "reports"),
    [(PLAIN, 0, ENHANCED, 1), (PLAIN, 4 * 86400, ENHANCED, 1), (ENHANCED, 0, PLAIN, 2)],
    ids=["plain first", "plain purged", "contrast first"],
)
def test_the_pacs_and_the_console_show_the_plain_density(idle_rig, pacs, first, pause_s, second, reports):
    rig = idle_rig.start(DensityAnalyser)
    rig.send(first, then_s=1)
    rig.advance(pause_s)
    rig.send(second, then_s=1)
    with open_console(rig.settings) as console:
        lesion = console.program().get("/api/studies/1").json()["sides"]["left"]["lesion"]
    assert (len(pacs.reports), lesion["measurement"]["density"]["mean_hu"]) == (reports, 15)
    assert "15 HU (unenhanced)" in text_of(pacs.reports[-1])
