import json
from dataclasses import replace

from mmga.admin.analyze.summary import as_lines, as_record
from support.findings import flagged, measured, study_findings


def test_only_a_box_in_a_multi_frame_instance_names_a_frame(tmp_path):
    single = flagged(tmp_path)
    key = single.lesion.key_slice
    framed = replace(single, lesion=replace(single.lesion, key_slice=replace(key, image=replace(key.image, frame=7))))

    sides = as_record(study_findings(tmp_path, framed, single))["sides"]

    assert sides["left"] == sides["right"] | {"frame": 7}
    assert "frame" not in sides["right"]


def test_a_measured_lesion_gives_all_its_numbers(tmp_path):
    findings = study_findings(tmp_path, measured(flagged(tmp_path)))
    suggestion = findings.left.lesion.suggestion

    left, right = json.loads(json.dumps(as_record(findings)))["sides"].values()

    numbers = {
        "long_axis_mm": 24.3,
        "mean_hu": 31.6,
        "deviation_hu": 14.2,
        "fat_share": 0.03,
        "short_axis_mm": 17.8,
        "volume_ml": 5.27,
        "unmeasured": None,
        "contrast": "unenhanced",
        "suggestion": {"guideline": suggestion.guideline, "category": suggestion.category, "text": suggestion.text},
        "gland_ml": 9.1,
    }
    assert {key: left[key] for key in numbers} == numbers
    assert [right[key] for key in numbers] == [None] * len(numbers)
    assert (left["second_opinions"], right["second_opinions"]) == ({"forest": 0.81, "fusion": 0.774}, {})
    assert as_lines(findings)[2] == (
        "  Left: 24 x 18 mm, 5.3 ml. Mean 32 HU, SD 14 HU, 3% fat. Scan: unenhanced. Gland with lesion 9.1 ml."
        " Second opinions: forest 0.810, fusion 0.774."
    )
    assert as_lines(findings)[3].startswith("  Left: Suggestion (ACR 2017)")
