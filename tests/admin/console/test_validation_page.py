import re

from mmga.conf.settings import Settings
from support.console import fill, open_console
from support.servers import run_postgres

ROWS = [f"A{number:07},{number % 2},{'padding ' * 20}" for number in range(1, 201)]
TABLE = {"table": ("truth.csv", "\n".join(["accession,truth,note", *ROWS]))}


def test_an_admin_validates_a_table_from_the_form(console):
    fill(console.site, 200)
    admin = console.person()
    del admin.headers["x-csrf-token"]
    csrf = re.search(r'name="csrf" value="(\w+)"', admin.get("/validation").text)[1]

    shown = admin.post("/validation", data={"csrf": csrf}, files=TABLE)
    figures = admin.post("/validation", data={"csrf": csrf, "form": "json", "identify": "true"}, files=TABLE).json()

    assert (shown.status_code, "<b>200 studies</b>" in shown.text, "A0000" in shown.text) == (200, True, False)
    assert "script-src" not in shown.headers["content-security-policy"]
    assert (figures["abnormal"], figures["errors"][0]["identifiers"]["accession"][:4]) == (100, "A000")
    assert [event[1:] for event in console.events()[-2:]] == [
        ("validated", "200 studies"),
        ("validated", "200 studies, with patients named"),
    ]
    assert admin.post("/validation", data={"csrf": "other"}, files=TABLE).status_code == 403
    assert console.person("rob", "reader").post("/validation", files=TABLE).status_code in (403, 413)


def test_what_cannot_be_used_is_named_on_the_form(console):
    admin = console.person()
    for files, status, cause in (
        ({"table": ("a.csv", "accession,truth\nX,1")}, 422, "Row 2: the ledger has no study"),
        ({"table": ("a.xlsx", b"PK\3\4")}, 422, "save as CSV"),
        ({"table": ("a.csv", bytes(2**23))}, 413, "at most"),
        (None, 422, "has a read"),
    ):
        answer = admin.post("/validation", files=files)
        assert (answer.status_code, cause in answer.text) == (status, True)


def test_postgresql_gives_the_figures_of_sqlite(console, tmp_path):
    def figures(console):
        fill(console.site, 200)
        return console.person().post("/validation", data={"form": "json"}, files=TABLE).json()["points"]

    with run_postgres() as server:
        settings = Settings(node={"data_dir": tmp_path / "other"}, cluster={"database_url": server.new_database()})
        with open_console(settings) as other:
            assert figures(other) == figures(console)
