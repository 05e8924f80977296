import pytest
from typer.testing import CliRunner

from mmga.admin.cli.app import app


def test_training_takes_its_device_from_the_config(tmp_path):
    config = tmp_path / "site.toml"
    config.write_text('[inference]\ndevice = "cuda:99"')
    result = CliRunner().invoke(app, ["train", str(tmp_path), "--work", str(tmp_path), "--config", str(config)])
    assert "'cuda:99' is not on this machine" in str(result.exception)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "a DATA folder or --from-reads"),
        (["data", "--from-reads"], 2, "not both"),
        (["--from-reads", "--start", "shipped"], 1, "goes on from the served bundle"),
    ],
)
def test_training_needs_either_data_or_the_reads(mmga, arguments, status, words):
    done = mmga("train", *arguments)
    assert (done.returncode, words in done.stderr) == (status, True)
