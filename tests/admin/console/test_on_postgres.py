from mmga.admin.console.studies import listing
from mmga.conf.settings import Settings
from support.console import fill, open_console
from support.servers import run_postgres

SEARCHES = (
    *("", "q=oak", "q=a00&verdict=flagged", "since=2020-01-01&order=newest"),
    *("origin=live&order=newest", "after=1_1799990000.0_50"),
)
PATHS = (*(f"studies?{search}" for search in SEARCHES), "studies.csv", "labels.csv", "operating-point/preview?point=C")
_NOT_BY_CODE_POINT = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-u-kn'"
"""It sorts text by a language's rules, as most databases do."""


def test_postgresql_gives_the_answers_of_sqlite(console, tmp_path, time, monkeypatch):
    monkeypatch.setattr(listing, "_FEW", 20)

    def answers(console):
        fill(console.site, 60)
        client = console.person()
        client.put("/api/studies/7/sides/left/read", json={"analysis_id": 7, "agrees": False}).raise_for_status()
        for path in ("/studies/7", "/health", "/access", "/operating-point", "/queue", "/follow-ups"):
            client.get(path).raise_for_status()
        return [client.get(f"/api/{path}").raise_for_status().text for path in PATHS]

    with run_postgres() as server:
        url = server.new_database(_NOT_BY_CODE_POINT)
        settings = Settings(node={"data_dir": tmp_path / "other"}, cluster={"database_url": url})
        with open_console(settings, clock=lambda: time.now) as other:
            for path, found, expected in zip(PATHS, answers(other), answers(console), strict=True):
                assert found.split(",") == expected.split(","), path
