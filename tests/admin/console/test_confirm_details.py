"""Images that came under other details, as the console shows them and lets an admin confirm them."""

from support.node_toy import scan


def test_an_admin_confirms_the_patient_of_a_stray_part_and_then_another_accession_number(live):
    console, rig, pacs = live
    rig.send(scan(left=20), then_s=1)
    rig.send(scan(left=20, PatientID="SECRET-2")[:7], then_s=60)
    admin = console.person()
    page = admin.get("/studies/2").text
    assert "Filed elsewhere" in page and "Confirm this patient" in page
    assert "/confirm-details" not in admin.get("/studies/1").text
    assert "/confirm-details" not in console.person("rob", "reader").get("/studies/2").text

    assert admin.post("/studies/2/confirm-details").status_code == 303
    rig.advance(60)
    assert (pacs.reports[-1].PatientID, pacs.reports[-1].AccessionNumber) == ("SECRET-2", "A1")

    rig.send(scan(left=20, PatientID="SECRET-2", AccessionNumber="<A2>")[:1], then_s=60)
    assert 'name="accession" value="&lt;A2&gt;"' in admin.get("/studies/2").text
    program = console.program()
    assert "no image of study 2" in program.post("/api/studies/2/confirm-details", json={"accession": "A9"}).text
    assert program.post("/api/studies/2/confirm-details", json={"accession": "<A2>"}).status_code == 204
    rig.advance(60)
    assert (pacs.reports[-1].PatientID, pacs.reports[-1].AccessionNumber) == ("SECRET-2", "<A2>")
    confirmers = [actor for actor, action, _ in console.events() if action == "details confirmed"]
    assert confirmers == ["console ada", "token admin"]
