import pytest
from sqlalchemy import update

from mmga.admin.console.studies.reads import read_state, read_truths
from mmga.scp.ledger.console_tables import ReadRow
from support.console import fill


@pytest.mark.parametrize(
    ("reads", "state"),
    [
        ([], None),
        ([("right", "not_flagged", True)], "flag_unread"),
        ([("left", "not_flagged", True)], "flag_unread"),
        ([("left", "flagged", True)], "agreed"),
        ([("left", "flagged", False)], "disagreed"),
        ([("left", "flagged", True), ("right", "not_flagged", False)], "disagreed"),
        ([("left", "flagged", True), ("left", "flagged", False)], "conflicting"),
        ([("left", "flagged", True), ("right", "flagged", True)], "verdict_changed"),
    ],
)
def test_the_list_says_what_the_reads_say_of_todays_verdicts(reads, state):
    rows = [ReadRow(side=side, verdict=verdict, agrees=agrees) for side, verdict, agrees in reads]
    assert read_state(rows, {"left": "flagged", "right": "not_flagged"}) == state


@pytest.mark.parametrize(("seen", "signed"), [("not_flagged", "flagged"), ("flagged", "not_flagged")])
def test_an_added_lesion_and_a_dismissed_flag_disagree_with_the_model(seen, signed):
    hers = ReadRow(side="left", verdict=seen, agrees=False)
    assert read_state([hers], {"left": signed, "right": "not_flagged"}, decided=["left"]) == "disagreed"


def test_a_token_gives_no_read_and_those_that_it_gave_count_for_nothing(console):
    fill(console.site, 1)
    path = "/api/studies/1/sides/left/read"
    read = {"analysis_id": 1, "agrees": True}
    program = console.program()
    assert program.put(path, json=read).status_code == 403
    console.person().put(path, json=read).raise_for_status()
    assert len(program.get("/api/labels.csv").text.splitlines()) == 2

    with console.site.writing.begin() as tx:
        tx.execute(update(ReadRow).values(reader="token admin"))
        truths = read_truths(tx)

    assert (truths.abnormal, truths.left_out) == ({}, {})
    assert len(program.get("/api/labels.csv").text.splitlines()) == 1
    assert program.get("/api/studies/1").json()["study"]["read"] is None
