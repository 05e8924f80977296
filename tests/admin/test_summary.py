from dataclasses import replace

from mmga.admin.summary import as_record
from support.findings import flagged, study_findings


def test_only_a_box_in_a_multi_frame_instance_names_a_frame(tmp_path):
    single = flagged(tmp_path)
    key = single.lesion.key_slice
    framed = replace(single, lesion=replace(single.lesion, key_slice=replace(key, image=replace(key.image, frame=7))))

    sides = as_record(study_findings(tmp_path, framed, single), [])["sides"]

    assert sides["left"] == sides["right"] | {"frame": 7}
    assert "frame" not in sides["right"]
