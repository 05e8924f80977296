import json
import re

RELEASED_SCHEMAS = """
    Analysis Change Check Contrast Count Curve Delivery Density Event Evidence Figures HTTPValidationError Health
    InForce KeptSlice Load Measurement Place PointChange Preview Read Report Said Scanner Series Shift Side SideDetail
    SideSummary Status StudyDetail StudyPage StudySummary Suggestion Thresholds Tuning ValidationError Verdict Wanted
    Week WorkerProcess
"""


def test_the_schema_names_of_0_3_0_stay(console):
    """If you renamed a class, add it to PUBLISHED_NAMES."""
    document = console.program().get("/api/openapi.json").json()

    schemas = document["components"]["schemas"]
    assert set(RELEASED_SCHEMAS.split()) <= set(schemas)
    assert {name: schema["title"] for name, schema in schemas.items()} == {name: name for name in schemas}
    assert set(re.findall(r"#/components/schemas/([\w-]+)", json.dumps(document))) == set(schemas) - {"ValidationError"}


def test_a_wrong_value_is_refused_in_the_documented_form_and_in_plain_words(console):
    client = console.program()
    schema = client.get("/api/openapi.json").json()["components"]["schemas"]["HTTPValidationError"]

    refusal = client.get("/api/studies?since=20266-01-01")

    assert (refusal.status_code, schema["properties"]["detail"]["type"]) == (422, "string")
    assert refusal.json() == {"detail": "since: give a date such as 2026-01-31, with four digits in its year"}
