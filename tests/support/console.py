"""The console in this process, and a ledger full of made-up studies."""

import random
import re
from contextlib import contextmanager
from datetime import date, timedelta
from itertools import pairwise

from fastapi.testclient import TestClient
from sqlalchemy import bindparam, func, insert, select, update

from mmga.admin.console.access import accounts
from mmga.admin.console.access.auth_middleware import cookie_name
from mmga.admin.console.app import build_app
from mmga.admin.console.web.dependencies import open_site
from mmga.common.roles import Role
from mmga.scp.ledger.search_keys import SearchKeyRow, key_rows
from mmga.scp.ledger.signing_tables import FollowUpRow, QueueRow
from mmga.scp.ledger.tables import AnalysisRow, DeliveryRow, EventRow, ReportRow, SeriesRow, SideRow, StudyRow
from mmga.scp.storage.data_dir import DataFolder

PASSWORD = "correct horse battery"
_FAMILIES = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Juniper", "Larch", "Maple", "Oak", "Rowan", "Willow", "Yew")
_TABLES = (StudyRow, SeriesRow, AnalysisRow, SideRow, ReportRow, DeliveryRow, EventRow)


class Console:
    def __init__(self, site):
        self.site = site
        self.app = build_app(site)

    def client(self, peer="127.0.0.1", base_url="http://127.0.0.1", **headers):
        return TestClient(self.app, base_url=base_url, client=(peer, 1), headers=headers, follow_redirects=False)

    def program(self, role="admin", name=None):
        """A client with a new token."""
        with self.site.writing.begin() as tx:
            token = accounts.add_token(tx, name or role, Role(role), actor="test")
        return self.client(authorization=f"Bearer {token}")

    def person(self, name="ada", role="admin"):
        """A client with a session of that user's, which sends its CSRF token."""
        console = self.site.settings.console
        client = self.client()
        with self.site.writing.begin() as tx:
            user = accounts.find_user(tx, name) or accounts.add_user(tx, name, Role(role), actor="test")
            client.cookies[cookie_name(console)] = accounts.start_session(tx, user, console, address="test")
        client.headers["x-csrf-token"] = re.search(r'name="csrf" value="(\w+)"', client.get("/account").text)[1]
        return client

    def events(self):
        with self.site.reading.begin() as tx:
            return [(row.actor, row.action, row.detail) for row in tx.scalars(select(EventRow).order_by("id"))]


@contextmanager
def open_console(settings, **options):
    DataFolder(settings.node.data_dir).prepare()
    with open_site(settings, **options) as site:
        yield Console(site)


def fill(site, count, *, apart_s=864):
    """Add reported studies, by default 100 a day up to now. Their scores are seeded noise, and they have no images."""
    with site.writing.begin() as tx:
        last = max(tx.scalar(select(func.max(row.id))) or 0 for row in (StudyRow, AnalysisRow)) + count
        for start in range(last - count + 1, last + 1, 5000):
            numbers = range(start, min(start + 5000, last + 1))
            made = [_rows(n, tx.now - (last - n) * apart_s, site.points.bundle.hash) for n in numbers]
            for table, rows in zip(_TABLES, zip(*made, strict=True), strict=True):
                tx.execute(insert(table.__table__), [row for some in rows for row in some])
            names = [(row["id"], row["patient_name"], row["patient_id"], row["accession"]) for (row,), *_ in made]
            tx.execute(insert(SearchKeyRow), [row for each in names for row in key_rows(*each)])


def add_worklists(site):
    """Queue a quarter of the flagged studies, and plan a follow-up for the others. Call it once, after :func:`fill`.

    Half of those patients have come back, with the next study that is not flagged.
    """
    rng = random.Random(0)
    queued, plans, patients = [], [], []
    with site.writing.begin() as tx:
        query = select(StudyRow.id, StudyRow.first_arrival_at, StudyRow.name_key, StudyRow.flagged).order_by("id")
        for (n, at, name_key, flagged), later in pairwise(tx.execute(query).all()):
            if flagged and rng.random() < 0.25:
                entry = {"study_id": n, "reason": "flag", "arrived_at": at, "size_mm": rng.uniform(10, 50)}
                queued.append(entry | {"has_images": tx.now - at < 30 * 86400})
            elif flagged:
                plans.append(_plan(n, at, tx.now, rng))
                if not later.flagged and rng.random() < 0.5:
                    same = {"patient_id": f"P{n}", "issuer": "HOSPITAL", "name_key": name_key}
                    day_before = f"{date.fromtimestamp(at) - timedelta(1):%Y%m%d}"
                    patients += [same | {"number": n, "study_date": day_before}]
                    patients += [same | {"number": later.id, "study_date": f"{date.fromtimestamp(at):%Y%m%d}"}]
        studies = StudyRow.__table__
        same_patient = update(studies).where(studies.c.id == bindparam("number"))
        for statement, rows in ((insert(QueueRow), queued), (insert(FollowUpRow), plans), (same_patient, patients)):
            if rows:
                tx.connection().execute(statement, rows)


def _plan(n, at, now, rng):
    """A fifth need none. Of those whose day is past, four in five are done."""
    due_on = date.fromtimestamp(at) + timedelta(rng.choice((14, 90, 365)))
    is_done = due_on < date.fromtimestamp(now) and rng.random() < 0.8
    plan = {"study_id": n, "side": "left", "note": "", "version": 1, "changed_at": at, "changed_by": "user ada"}
    if rng.random() < 0.2:
        return plan | {"state": "not_needed", "what": "", "due_on": None, "owner": ""}
    return plan | {"state": "done" if is_done else "open", "what": "Adrenal CT", "due_on": due_on, "owner": "Ada"}


def _rows(n, at, bundle_hash):
    rng = random.Random(n)
    sides = []
    for side in ("left", "right"):
        score = rng.betavariate(0.6, 5)
        whole = rng.random() > 0.06
        verdict = "flagged" if score >= 0.3 else "not_flagged" if whole else "not_assessed"
        unseen = verdict == "not_assessed"
        sides.append(
            {"analysis_id": n, "side": side, "verdict": verdict, "score": None if unseen else score, "kernel": "soft"}
            | {"reason": "the gland is cut off" if unseen else None, "seen_whole": whole, "series_uid": f"2.25.{n}.1"}
            | {"evidence": {"score": score, "clearable": whole, "z_mm": [0, 5], "confidence": [[score, 0]]}}
        )
    verdict = next(each for each in ("flagged", "not_assessed", "not_flagged") if each in str(sides).split("'"))
    family = rng.choice(_FAMILIES)
    given = f"Case{n}"
    accession = f"A{n:07}"
    study = {"id": n, "uid": f"2.25.{n}", "accession": accession, "state": "reported", "sender": "PACS"}
    study |= {"patient_name": f"{family}^{given}", "name_key": f"{family}{given}".lower(), "patient_id": f"P{n}"}
    study |= {"issuer": "", "study_date": f"{date.fromtimestamp(at):%Y%m%d}", "first_arrival_at": at, "quiet_since": at}
    study |= {"verdict": verdict, "flagged": verdict == "flagged", "purged_at": at, "station": f"CT{n % 3 + 1}"}
    study["score"] = max((side["score"] for side in sides if side["score"] is not None), default=None)
    analysis = {"id": n, "study_id": n, "finished_at": at, "seconds": 1, "verdict": verdict, "version": "0"}
    analysis |= {"bundle_hash": bundle_hash, "operating_point": "0.3", "threshold": 0.3}
    report = {"id": n, "study_id": n, "analysis_id": n, "state": "current", "files": [], "issued_at": at}
    return (
        [study],
        [{"study_id": n, "uid": f"2.25.{n}.1", "accession": accession}],
        [analysis],
        sides,
        [report | {"citation": {side["side"]: side["verdict"] for side in sides}}],
        [{"report_id": n, "destination": "results", "state": "delivered", "owed_since": at, "due_at": at}],
        [{"at": at, "actor": "node", "action": "reported", "study_id": n, "detail": "", "alert": False}],
    )
