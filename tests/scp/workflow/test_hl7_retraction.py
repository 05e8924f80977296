"""A flag that went to the wrong patient or order is taken back there."""

import pytest

from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState
from mmga.scp.operations.actions import resend
from mmga.scp.operations.backup import back_up, restore
from support.node_hl7 import observations
from support.node_toy import scan


@pytest.fixture
def rig(idle_rig, ris):
    rig = idle_rig.start(destinations=[ris.destination | {"verdicts": "flagged"}])
    rig.send(scan(left=20), then_s=1)
    return rig


def story(ris):
    return [(each["PID.3"], each["OBR.3"], each["OBX.5"]) for each in ris.messages]


@pytest.mark.parametrize(
    ("details", "right", "after_s"),
    [({"PatientID": "SECRET-2"}, ("SECRET-2", "A1"), 4 * 86400), ({"AccessionNumber": "A2"}, ("SECRET-1", "A2"), 0)],
)
def test_the_old_order_is_told_first(rig, ris, details, right, after_s):
    rig.advance(after_s)
    rig.send(scan(left=20, **details), then_s=1)
    assert story(ris) == [("SECRET-1", "A1", "flagged"), ("SECRET-1", "A1", "not_assessed"), (*right, "flagged")]
    flag, retraction, _ = ris.messages
    told = observations(retraction)
    assert (told["MMGA-IMPRESSION"][:10], told["MMGA-REPLACES"]) == ("RETRACTION", flag["MSH.10"])
    assert (retraction["OBX.8"], retraction["OBR.25"], retraction["PID.5"]) == ("", "P", "Secret")
    assert len({message["MSH.10"] for message in ris.messages}) == 3
    alert = rig.status().problems[-1]
    assert alert.endswith("the HL7 result under the old details no longer shows at ris")
    assert "Remove" not in alert


def test_a_retraction_that_was_given_up_is_resent_and_the_wrong_flag_is_not(rig, ris):
    ris.answer = lambda message: message.create_ack("AE" if message["OBR.3"] == "A1" else "AA")
    rig.send(scan(left=20, AccessionNumber="A2"), then_s=1)
    rig.advance(8 * 86400)
    ris.messages.clear()
    ris.answer = lambda message: message.create_ack()
    assert resend(rig.settings, clock=rig.clock) == 1
    rig.advance(0)
    assert (story(ris), rig.status().deliveries) == ([("SECRET-1", "A1", "not_assessed")], {"ris": {"delivered": 3}})


def test_a_retraction_for_a_name_that_left_the_config_stays_given_up(rig, ris):
    ris.answer = lambda message: message.create_ack("AE" if message["OBR.3"] == "A1" else "AA")
    rig.send(scan(left=20, AccessionNumber="A2"), then_s=1)
    rig.start(destinations=[ris.destination | {"name": "new"}])
    assert (resend(rig.settings, clock=rig.clock), rig.status().deliveries["ris"]["expired"]) == (0, 1)


def test_a_refused_retraction_never_follows_the_right_flag_to_the_same_order(rig, ris):
    ris.answer = lambda message: message.create_ack("AE" if message["PID.3"] == "SECRET-1" else "AA")
    rig.send(scan(left=20, PatientID="SECRET-2"), then_s=1)
    rig.advance(300)
    assert story(ris)[-1] == ("SECRET-2", "A1", "flagged")
    assert "not retracted" in rig.status().problems[-1]


def test_a_message_that_left_after_a_backup_is_retracted_by_the_restored_node(rig, ris, tmp_path):
    untried = {"state": DeliveryState.PENDING, "sends": 0, "receiver": None, "due_at": rig.clock() + 60}
    with open_transaction(rig.settings, writing=True) as tx:
        tx.query(DeliveryRow).update(untried)
    back_up(rig.settings, tmp_path / "backup", clock=rig.clock)
    rig.close()
    rig.data_dir = tmp_path / "elsewhere"
    destinations = [ris.destination | {"verdicts": "flagged"}]
    restore(rig.configure(destinations=destinations), tmp_path / "backup", clock=rig.clock)
    rig.start(destinations=destinations).send(scan(left=20, PatientID="SECRET-2"), then_s=1)
    assert story(ris)[1:] == [("SECRET-1", "A1", "not_assessed"), ("SECRET-2", "A1", "flagged")]


def test_a_message_with_no_known_receiver_is_too_old_to_retract(rig, ris):
    with open_transaction(rig.settings, writing=True) as tx:
        tx.query(DeliveryRow).update({"receiver": None})
    rig.send(scan(left=20, PatientID="SECRET-2"), then_s=1)
    assert story(ris) == [("SECRET-1", "A1", "flagged"), ("SECRET-2", "A1", "flagged")]
    assert sum("report 1 is too old to retract" in problem for problem in rig.status().problems) == 1
