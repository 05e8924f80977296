from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Lesion, Side
from mmga.inference.data.geometry import Box
from mmga.inference.data.measurements import OutlinedSlice
from mmga.inference.data.volume import Volume
from mmga.training.data.body import Body
from mmga.training.data.teaching_case import SPACING_MM, LesionMark, TeachingCase
from mmga.training.from_reads.case_bodies import CaseVolume

CENTRE_MM = (-40.0, 130.0, -470.0)


@pytest.fixture
def volume():
    """A bright ball of 20 mm in fat, far from the origin, on other voxels than a case has."""
    z, y, x = np.ogrid[:40, :200, :200]
    ball = np.sqrt(((x - 125) * 0.8) ** 2 + ((y - 100) * 0.8) ** 2 + ((z - 15) * 2) ** 2) <= 10
    body = Body(np.where(ball, 200, -100).astype(np.float32), ball.astype(np.uint8), (0.8, 0.8, 2), (-140, 50, -500))
    with ThreadPoolExecutor(1) as threads:
        yield Volume(CaseVolume(body, threads=threads).stack, threads=threads)


@pytest.mark.parametrize(("mark", "volume_ml"), [(LesionMark.OUTLINE, 4.2), (LesionMark.POINT, 0.27)])
def test_the_mark_and_the_gland_lie_on_the_lesion_in_a_saved_case(volume, tmp_path, mark, volume_ml):
    outline = tuple(OutlinedSlice(each, each.hu() > 0) for each in volume.slices if mark is LesionMark.OUTLINE)
    lesion = Lesion(volume.slices[15], Box(120, 95, 131, 106), (), (), CENTRE_MM, None, outline=outline)
    path = tmp_path / "case.npz"
    path.write_bytes(TeachingCase.cut(volume, Side.LEFT, CENTRE_MM, lesion).encode())

    case = TeachingCase.load(path)

    assert (case.side, case.mark) == (Side.LEFT, mark)
    assert case.marked.sum() * np.prod(SPACING_MM) / 1000 == pytest.approx(volume_ml, rel=0.15)
    assert np.median(case.hu[case.marked]) == 200
    for mask in (case.marked, case.hu > 50):
        assert np.argwhere(mask).mean(axis=0)[::-1] * SPACING_MM == pytest.approx(case.gland_mm, abs=0.6)


def test_a_case_that_is_cut_short_or_gone_is_named_so(volume, tmp_path):
    path = tmp_path / "case.npz"
    with pytest.raises(MmgaError, match="erased or changed meanwhile"):
        TeachingCase.load(path)
    content = TeachingCase.cut(volume, Side.LEFT, CENTRE_MM, None).encode()
    for length in (0, len(content) // 2):
        path.write_bytes(content[:length])
        with pytest.raises(MmgaError, match=r"case\.npz is damaged"):
            TeachingCase.load(path)
