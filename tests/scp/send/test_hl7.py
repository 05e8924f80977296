"""Worklist flags, against python-hl7's server."""

from contextlib import ExitStack

import pytest

from mmga.scp.operations.check import check_destination
from support.node_hl7 import Ris, observations
from support.node_toy import scan


@pytest.fixture
def rig(idle_rig, ris):
    return idle_rig.start(destinations=[ris.destination | {"verdicts": "flagged"}])


def test_a_flag_and_its_withdrawal_are_preliminary_and_keyed_on_the_accession(rig, ris):
    rig.send(scan(2) + scan(left=20), then_s=1)
    rig.send(scan(), then_s=1)
    flag, withdrawal = ris.messages
    for message in ris.messages:
        keys = [message[key] for key in ("OBR.3", "OBR.18", "OBR.4", "OBR.25", "PID.3")]
        assert keys == ["A1", "A1", "MMGA-ADRENAL", "P", "SECRET-1"]
        assert {str(obx[11]) for obx in message.segments("OBX")} == {"P"}
        assert str(message.segment("MSH")[9]) == "ORU^R01^ORU_R01"
    first, second = map(observations, ris.messages)
    assert (first["MMGA-LEFT"][:8], first["MMGA-RIGHT"][:11], flag["OBX.8"]) == ("flagged^", "not_flagged", "A")
    assert first["MMGA-IMPRESSION"].startswith("Possible left") and "MMGA-REPLACES" not in first
    assert second["MMGA-IMPRESSION"].startswith("CORRECTION") and "is withdrawn" in second["MMGA-IMPRESSION"]
    assert second["MMGA-REPLACES"] == flag["MSH.10"] != withdrawal["MSH.10"]


def test_a_renamed_destination_still_gets_the_retraction(rig, ris):
    rig.send(scan(left=20), then_s=1)
    rig.start(destinations=[ris.destination | {"name": "new"}]).send(scan(left=20, AccessionNumber="A2"), then_s=1)
    flag, retraction, right = ris.messages
    assert (retraction["OBR.3"], retraction["OBX.5"], right["OBR.3"]) == ("A1", "not_assessed", "A2")
    assert observations(retraction)["MMGA-REPLACES"] == flag["MSH.10"]
    assert [{str(obx[11]) for obx in each.segments("OBX")} for each in ris.messages] == [{"P"}, {"W"}, {"P"}]


def test_an_acknowledgement_may_start_with_a_byte_order_mark(rig, ris):
    ris.answer = lambda message: f"\ufeff{message.create_ack()}"
    rig.send(scan(left=20), then_s=1)
    assert rig.status().deliveries == {"ris": {"delivered": 1}}


@pytest.mark.parametrize("former", ["a PACS", "another RIS", "another facility"])
def test_the_old_details_go_to_no_receiver_that_never_had_them(idle_rig, pacs, ris, former):
    with ExitStack() as stack:
        stack.callback((other := Ris()).stop)
        gone = {
            "a PACS": pacs.destination | {"objects": ["sr"]},
            "another RIS": other.destination,
            "another facility": ris.destination | {"receiving_facility": "NORTH"},
        }[former]
        idle_rig.start(destinations=[gone | {"name": "gone"}]).send(scan(), then_s=1)
    ris.messages.clear()
    idle_rig.start(destinations=[ris.destination]).send(scan(PatientID="SECRET-2", AccessionNumber="A2"), then_s=1)
    (right,) = ris.messages
    assert (right["OBR.3"], "SECRET-1" in str(right)) == ("A2", False)
    assert "at gone" in idle_rig.status().problems[0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_text_stays_text(rig, ris):
    odd = {"PatientName": "Secret|Ö~&\rOBX^山田^^Dr^Jr", "AccessionNumber": "A^1|\x1c2", "PatientID": "SECRET\\1"}
    rig.send(scan(left=20, SpecificCharacterSet="ISO_IR 192", **odd), then_s=1)
    (message,) = ris.messages
    assert [message[f"PID.5.1.{part}"] for part in (1, 2, 4, 5)] == ["Secret|Ö~& OBX", "山田", "Jr", "Dr"]
    assert (message["OBR.3"], message["PID.3"], message["MSH.18"]) == ("A^1| 2", "SECRET\\1", "UNICODE UTF-8")
    assert [str(segment[0]) for segment in message] == ["MSH", "PID", "OBR", *["OBX"] * 7]


def test_only_an_acceptance_of_this_message_counts(rig, ris):
    def of_another(message):
        (ack := message.create_ack())["MSA.2"] = "other"
        return ack

    refusals = [lambda message, code=code: message.create_ack(code) for code in ("AE", "AR", "CE", "CR", "XX")]
    rig.send(scan(left=20))
    for ris.answer in [*refusals, of_another, lambda message: None, lambda message: message]:
        rig.advance(300)
        assert rig.status().deliveries == {"ris": {"pending": 1}}
    ris.answer = lambda message: message.create_ack("CA")
    rig.advance(300)
    assert rig.status().deliveries == {"ris": {"delivered": 1}}
    assert (len(ris.messages), len(set(map(str, ris.messages)))) == (9, 1)


def test_nothing_goes_without_an_accession_number_until_one_comes(rig, ris):
    rig.send(scan(left=20, AccessionNumber=""), then_s=1)
    assert (ris.messages, rig.status().deliveries) == ([], {})
    assert "to ris: HL7 needs an accession number" in rig.status().problems[0]
    rig.send(scan(left=20), then_s=1)
    assert [message["OBR.3"] for message in ris.messages] == ["A1"]


def test_check_connects_and_sends_nothing(idle_rig, ris):
    settings = idle_rig.configure(destinations=[ris.destination])
    assert (check_destination(settings.effective_destinations[0], settings).ok, ris.messages) == (True, [])
    ris.stop()
    assert "no connection with 127.0.0.1" in check_destination(settings.effective_destinations[0], settings).detail
