import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import torch

import mmga as package
from mmga.inference.pipeline import Pipeline
from mmga.weights.manifest import Bundle
from support.commands import records
from support.shared import CHECKOUT


def test_importing_the_package_imports_nothing_else():
    code = "import sys, mmga; print(*sorted(name for name in sys.modules if name.startswith(('mmga', 'numpy'))))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "mmga\n"


def test_results_are_the_json_lines_and_the_call_is_quiet_and_warm(mmga, phantom_folder, capfd, monkeypatch):
    (line,) = records(mmga("analyze", phantom_folder, "--json").stdout)
    Path("mmga.toml").write_text("not read")
    Path("bad.dcm").write_text("words")
    torch.set_num_threads(2)

    (result,) = package.analyze(phantom_folder)
    monkeypatch.setattr(Pipeline, "__init__", None)
    with pytest.warns(package.UnreadableFileWarning, match="bad.dcm is not a DICOM file") as caught:
        (again,) = package.analyze([str(phantom_folder)], "bad.dcm", operating_point=0.5)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    assert (threads, caught[0].filename, tuple(capfd.readouterr())) == (2, __file__, ("", ""))
    assert result.to_dict() == line
    assert {each.name for each in fields(result.left)} == {*line["sides"]["left"], "frame"}
    assert (result.left.verdict, list(result.left.box)) == ("flagged", line["sides"]["left"]["box"])
    assert (again.threshold, again.score) == (0.5, result.score)


def test_wrong_arguments_name_their_cause(phantom_folder):
    with pytest.raises(package.MmgaError, match="operating_point='D'"):
        package.analyze(phantom_folder, operating_point="D")
    with pytest.raises(package.MmgaError, match="absent cannot be read"):
        package.analyze("absent")
    with pytest.raises(package.MmgaError, match="absent cannot be read"):
        package.analyze([Path("absent")])
    with pytest.raises(package.MmgaError, match="list of paths is empty"):
        package.analyze([])


def test_a_bundle_that_the_command_refuses_gives_no_verdicts(tmp_path):
    poor = Bundle.open().manifest.model_copy(update={"held_out": None, "validation": {"scan_auc": 0.6}})
    (tmp_path / "manifest.json").write_text(poor.model_dump_json())
    with pytest.raises(package.MmgaError, match=r"AUC of 0\.600"):
        package.analyze(tmp_path / "scans", bundle=tmp_path)


def test_the_examples_in_the_docs(tmp_path, phantom_folder, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    Path("scans/one").symlink_to(phantom_folder)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/research.md").read_text(), re.DOTALL):
        exec(example, names)

    assert re.search(r"left flagged.*\n.*\d mm.*\nright not_flagged", capsys.readouterr().out)
    assert records(Path("results.jsonl").read_text())[0]["operating_point"] == "C"
