"""A running node takes a changed config file, with its listener up."""

import pytest

from mmga.common.errors import MmgaError
from mmga.scp.operations.check import check
from mmga.scp.operations.reload import reload_node
from mmga.scp.operations.status import read_audit
from support.node_peers import Pacs, association
from support.node_toy import ROOT, scan


def reload(rig):
    return rig.beside(reload_node, rig.settings)


def test_going_live_sends_new_studies_and_none_that_was_analysed_in_silent_mode(filed_rig, pacs):
    rig = filed_rig.start(node={"silent": True})
    rig.send(scan(1, left=20), then_s=1)
    rig.send(scan(2, left=20)[:4])  # Its report is still a draft.
    port = rig.node.port

    rig.configure()
    assert reload(rig).changed == ["node.silent"]

    rig.send(scan(3), then_s=61)
    assert [report.StudyInstanceUID for report in pacs.reports] == [f"{ROOT}.3"]
    assert (rig.status().studies, rig.status().silent, rig.node.port) == ({"reported": 3}, False, port)


def test_senders_destinations_and_rules_change_and_a_new_title_is_named_as_needing_a_restart(filed_rig, pacs):
    rig = filed_rig.start()
    other = Pacs("other")
    rig.destinations = [other.destination]
    rules = [{"name": "scouts", "action": "skip", "sender": "SCOUT"}]
    senders = [{"ae_title": title, "host": "127.0.0.1"} for title in ("CT", "SCOUT")]
    try:
        rig.configure(node={"ae_title": "NEW"}, senders=senders, rules=rules)
        differences = [each.detail for each in check(rig.settings) if each.name == "config"]
        changes = reload(rig)
        rig.store(scan(1), calling="SCOUT")
        rig.send(scan(2), then_s=61)
        with association(rig.node.port, calling="STRANGER") as assoc:
            assert not assoc.is_established
    finally:
        other.stop()

    assert (changes.changed, changes.needs_restart) == (["senders", "destinations", "rules"], ["node.ae_title"])
    assert differences == [
        "it differs from what runs in senders, destinations, rules: run `mmga reload`",
        "it differs from what runs in node.ae_title: restart the node",
    ]
    assert ([report.StudyInstanceUID for report in other.reports], pacs.reports) == ([f"{ROOT}.2"], [])


def test_a_bad_file_changes_nothing_and_says_why(filed_rig, pacs):
    rig = filed_rig.start(node={"silent": True})
    rig.configure(inference={"scorer": "forest"})
    with pytest.raises(MmgaError, match=r'"forest" .* has an AUC of 0\.\d+ .* second_opinions\. Nothing was changed'):
        reload(rig)
    rig.path.write_text("[node]\nsilnet = false")

    rig.node.reload()
    rig.send(scan(), then_s=1)

    (problem,) = rig.status().problems
    assert "reload refused" in problem and "unknown key 'node.silnet'" in problem
    assert (rig.status().silent, pacs.reports) == (True, [])
    rig.configure()
    reload(rig)
    assert rig.status().problems == ()
    assert [event["action"] for event in read_audit(rig.settings)][-1] == "reloaded"


def test_a_node_does_not_start_with_a_scorer_near_chance(filed_rig):
    with pytest.raises(MmgaError, match=r"verdicts need at least 0\.80"):
        filed_rig.start(inference={"scorer": "forest"})
