import json
from dataclasses import replace

from mmga.admin.analyze.summary import as_lines, as_record
from support.findings import flagged, measured, study_findings, with_lesion


def test_only_a_box_in_a_multi_frame_instance_names_a_frame(tmp_path):
    single = flagged(tmp_path)
    key = single.lesion.key_slice
    framed = replace(single, lesion=replace(single.lesion, key_slice=replace(key, image=replace(key.image, frame=7))))

    sides = as_record(study_findings(tmp_path, framed, single))["sides"]

    assert sides["left"] == sides["right"] | {"frame": 7}
    assert "frame" not in sides["right"]


def test_a_second_lesion_leaves_the_sides_fields_to_the_main_one(tmp_path):
    second = measured(flagged(tmp_path, x_mm=70)).lesion
    cut = {"long_axis_mm": None, "at_least_mm": 62.0, "unmeasured": "the lesion is cut off"}
    left = with_lesion(flagged(tmp_path), second=second, **cut)
    findings = study_findings(tmp_path, replace(left, seen_share=0.614, orientation_conflict="it looks mirrored"))

    record = json.loads(json.dumps(as_record(findings)))["sides"]["left"]

    assert {key: record[key] for key in cut} == cut
    assert (record["seen_share"], record["orientation_conflict"]) == (0.61, "it looks mirrored")
    assert (record["second_lesion"]["long_axis_mm"], record["second_lesion"]["box"][0]) == (24.3, record["box"][0] + 30)
    assert "at least 62 mm" in as_lines(findings)[1]
    assert as_lines(findings)[2].startswith("  Side uncertain (left by the header), second lesion: 24 x 18 mm")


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
