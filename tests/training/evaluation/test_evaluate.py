from dataclasses import replace

import numpy as np

from mmga.inference.data.findings import Side, Verdict
from mmga.training.data.dataset import Source
from mmga.training.evaluation.outcomes import compare
from mmga.training.simulation.cases import Case, SideTruth
from mmga.training.simulation.scanner import Protocol, Scan
from support import scans
from support.jobs import jobs_in_this_process


def test_the_configured_device_is_used(tmp_path, mmga, monkeypatch):
    jobs_in_this_process(monkeypatch)
    folder = tmp_path / "data/labelled/btcv-0007"
    folder.mkdir(parents=True)
    (folder / "ct.nii.gz").touch()
    (tmp_path / "site.toml").write_text('[inference]\ndevice = "cuda:99"\n')
    result = mmga("evaluate", "data", "--patients", "tuning", "--config", "site.toml")
    assert result.returncode == 1
    assert "the device 'cuda:99' is not on this machine" in result.stderr


def test_a_whole_gland_without_a_score_keeps_its_reason_for_the_gallery(pipeline, tmp_path):
    scan = Scan(scans.phantom(), Protocol(), np.zeros(3), np.arange(-90, 70, 5.0))
    examination = pipeline.examine(scan.stack, 0)
    unscored = replace(
        examination.sides[Side.LEFT], verdict=Verdict.NOT_ASSESSED, score=None, lesion=None, reason="no score"
    )
    examination = replace(examination, sides={**examination.sides, Side.LEFT: unscored})
    case = Case(False, scan, dict.fromkeys(Side, SideTruth(None, 0, 1, (0, 1))))
    outcome = compare(case, examination, Source("one", tmp_path, tmp_path), 0)
    assert [side.reason for side in outcome.sides] == ["no score", None]
