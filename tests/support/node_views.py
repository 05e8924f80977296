"""A report as each of its readers sees it: the patient ID, the accession number, and three verdicts.

The verdicts are the study's, the left gland's and the right gland's.
"""

import csv
import io

from mmga.inference.data.findings import Side
from mmga.sr_writer import concepts
from mmga.sr_writer.equipment import SERIES_DESCRIPTIONS
from support.node_hl7 import observations

_VERDICT_OF_DESCRIPTION = {text: str(verdict) for verdict, text in SERIES_DESCRIPTIONS.items()}
_VERDICT_OF_CODE = {code.value: str(verdict) for verdict, code in concepts.PRESENCE.items()}


def sr_view(report):
    """The study's verdict is that of the series description, and the glands' are those of the codes."""
    items = [item for container in report.ContentSequence for item in container.get("ContentSequence", [])]
    codes = {
        item.ConceptNameCodeSequence[0].CodeValue: item.ConceptCodeSequence[0].CodeValue
        for item in items
        if item.ValueType == "CODE"
    }
    sides = (_VERDICT_OF_CODE[codes[concepts.FLAG[side].value]] for side in Side)
    return report.PatientID, report.AccessionNumber, _VERDICT_OF_DESCRIPTION[report.SeriesDescription], *sides


def hl7_view(message):
    told = observations(message)
    verdicts = (told[f"MMGA-{code}"].split("^")[0] for code in ("ADRENAL", "LEFT", "RIGHT"))
    return message["PID.3"], message["OBR.3"], *verdicts


def console_views(client, study_uid):
    """The set of what the list, the study's own page and the CSV show, for each study that is not corrected."""
    views = set()
    for study in client.get("/api/studies", params={"q": study_uid}).json()["studies"]:
        if study["state"] != "corrected":
            detail = client.get(f"/api/studies/{study['id']}").json()
            for summary, sides in ((study, study["sides"]), (detail["study"], detail["sides"])):
                verdicts = (sides[side]["verdict"] for side in Side)
                views.add((summary["patient_id"], summary["accession"], summary["verdict"], *verdicts))
    for row in csv.DictReader(io.StringIO(client.get("/api/studies.csv", params={"q": study_uid}).text)):
        if row["state"] != "corrected":
            views.add((row["patient_id"], row["accession"], row["verdict"], row["left_verdict"], row["right_verdict"]))
    return views
