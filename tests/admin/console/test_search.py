import pytest

from mmga.admin.console.studies import listing
from mmga.common.patient import Patient
from mmga.scp.ledger.tables import StudyRow, StudyState
from support.console import fill

FOUND_BY = {
    "García López^José": ("José García López", "jose garcia", "Garcia Lopez, Jose"),
    "van der Berg^Maria^Anna": ("Maria van der Berg", "Maria Anna van der Berg", "VAN DER BERG"),
    "Sørensen^Łukasz": ("Sorensen", "sørensen", "Lukasz Sorensen"),
    "O'Brien^Pat": ("O\u2019Brien", "OBrien"),
    "D\u2019Arcy^Jo": ("d'arcy",),
    "Yamada^Tarou=山田^太郎=やまだ^たろう": ("山田", "山田 太郎", "やまだ", "Tarou Yamada"),
}


def add(console, name, patient_id="", accession=""):
    with console.site.writing.begin() as tx:
        study = StudyRow(uid="1", patient=Patient(patient_id, "", ""), patient_name=name, accession=accession)
        study.study_date = study.sender = ""
        study.first_arrival_at = study.quiet_since = tx.now
        study.state = StudyState.WAITING
        tx.add(study)
    return study.id


def found(client, text):
    return [study["id"] for study in client.get("/api/studies", params={"q": text}).json()["studies"]]


@pytest.mark.parametrize("few", [0, 100])
def test_a_patient_is_found_however_the_name_or_number_is_typed(console, monkeypatch, few):
    monkeypatch.setattr(listing, "_FEW", few)
    client = console.program()
    numbers = {name: add(console, name) for name in FOUND_BY}
    numbered = add(console, "", "Xk-12b", "Zq7")
    for name, texts in FOUND_BY.items():
        assert [found(client, text) for text in texts] == [[numbers[name]]] * len(texts), name
    assert [found(client, text) for text in ("xK-12B", "xk12", "zQ")] == [[numbered]] * 3


def test_the_search_follows_a_corrected_accession_number(console):
    number = add(console, "Elm", accession="OLD")
    with console.site.writing.begin() as tx:
        tx.get(StudyRow, number).accession = "NEW"
    client = console.program()
    assert [found(client, text) for text in ("old", "new", "elm")] == [[], [number], [number]]


def test_the_list_and_its_export_show_names_and_scores_as_people_write_them(console):
    fill(console.site, 5)
    add(console, "Yamada^Tarou=山田^太郎")
    client = console.person()
    table = client.get("/api/studies.csv").text
    assert ["Yamada, Tarou (山田 太郎)" in text for text in (table, client.get("/").text)] == [True, True]
    assert max(len(cell) for cell in table.split(",") if cell.startswith("0.")) == len("0.1234")
