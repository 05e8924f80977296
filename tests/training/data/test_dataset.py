from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mmga.common.errors import MmgaError
from mmga.training.data.body import Organ
from mmga.training.data.dataset import Source, Split, find_sources
from support.scans import block
from support.shared import shared_path
from support.volumes import save_nifti


def test_the_test_patients_are_frozen():
    sources = find_sources(shared_path("ct"))
    assert all(source.listed for source in sources)
    test = {source.patient for source in sources if source.role is Split.TEST}
    first = {"btcv-0006", "btcv-0023", "btcv-0030", "btcv-0037", "hcc-007", "acrin-042"}
    unenhanced = {"ccth-a01", "lctsc-002", "lctsc-008", "lidc-0293"}
    assert test == first | unenhanced | {"lidc-0006", "lits-014", "lits-035", "lits-043"}


def test_a_patients_volumes_share_a_role_and_the_roles_get_their_shares():
    roles = Counter()
    for number in range(500):
        (role,) = {Source(f"p{number}{suffix}", Path(), None).role for suffix in ("", "-plain", "-contrast")}
        roles[role] += 1
    assert roles == pytest.approx({Split.DETECTORS: 300, Split.TUNING: 100, Split.TEST: 100}, abs=25)


def test_a_volume_stored_ras_is_read_along_the_patients_axes(tmp_path):
    save_nifti(body := block(), tmp_path, "one")
    (source,) = find_sources(tmp_path)
    assert np.array_equal(source.load().hu, body.hu)
    assert source.load().spacing_mm == pytest.approx(body.spacing_mm)


def test_a_missing_or_damaged_file_is_named(tmp_path):
    with pytest.raises(MmgaError, match="has no labelled"):
        find_sources(tmp_path)
    save_nifti(block(), tmp_path, "one")
    (source,) = find_sources(tmp_path)
    source.organs.write_bytes(source.organs.read_bytes()[:40])
    with pytest.raises(MmgaError, match=r"cannot read .*organs\.nii\.gz"):
        source.load()


def test_swapped_sides_are_refused_and_other_data_sets_labels_are_dropped(tmp_path):
    body = block()
    body.labels[:, :, [0, 20, -1]] = Organ.RIGHT_GLAND, Organ.LEFT_LESION, Organ.LEFT_GLAND
    save_nifti(body, tmp_path, "a")
    save_nifti(replace(body, labels=body.labels[:, :, ::-1]), tmp_path, "b")
    right, swapped = find_sources(tmp_path)
    assert set(np.unique(right.load().labels)) == {Organ.OTHER, Organ.RIGHT_GLAND, Organ.LEFT_GLAND}
    with pytest.raises(MmgaError, match="has its sides swapped"):
        swapped.load()
