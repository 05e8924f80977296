from typer.testing import CliRunner

from mmga.admin.cli.app import app


def test_training_takes_its_device_from_the_config(tmp_path):
    config = tmp_path / "site.toml"
    config.write_text('[inference]\ndevice = "cuda:99"')
    result = CliRunner().invoke(app, ["train", str(tmp_path), "--work", str(tmp_path), "--config", str(config)])
    assert "'cuda:99' is not on this machine" in str(result.exception)
