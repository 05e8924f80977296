import nibabel
import numpy as np

from mmga.admin.analyze.identifiers import StudyIdentifiers
from mmga.admin.truth.table import parse_truth
from mmga.admin.validate.volume_rows import with_volume_names
from mmga.inference.files.search import search


def test_a_volume_may_be_named_with_its_ending_and_a_refused_one_gives_its_cause(tmp_path):
    voxels = np.zeros((64, 64, 8), np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([2, 2, 3, 1])), tmp_path / "good.nii.gz")
    nibabel.save(nibabel.Nifti1Image(voxels, None), tmp_path / "bad.nii.gz")
    cells = ["good", "good.nii.gz", "absent.nii", "bad", "bad.nii.gz"]
    table = parse_truth("\n".join(["accession,truth", *(f"{cell},1" for cell in cells)]).encode(), name="table")

    with search([tmp_path]) as found:
        table = with_volume_names(table, found, {StudyIdentifiers.of(study).accession for study in found.studies})

    assert [row.accession for row in table.rows] == ["good", "good", "absent.nii"]
    assert table.left_out == dict.fromkeys([5, 6], f"its NIfTI file {found.problems[0].reason}")
    assert "orientation" in table.left_out[5]
