"""The ``mmga`` command, run as a user runs it."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from mmga.inference.data.findings import Side
from mmga.training.data.dicom_export import export_series
from mmga.training.phantom import make_phantom
from support.peers import LOOPBACK, free_port, wait_until

MMGA = Path(sys.executable).with_name("mmga")


def save_series(images, folder):
    folder.mkdir(parents=True)
    for image in images:
        image.save_as(folder / f"{image.InstanceNumber}.dcm", enforce_file_format=True)
    return folder


def save_phantom(folder):
    """The phantom with a nodule of 25 mm on the left."""
    return save_series(export_series(make_phantom(nodules={Side.LEFT: 25})), folder)


def records(stdout):
    return [json.loads(line) for line in stdout.splitlines()]


def write_config(folder, *, port, pacs=None, more=""):
    """The defaults, but for the ports, the data folder, the PACS and ``more`` tables."""
    text = f'[node]\nport = {port}\ndata_dir = "data"\n[console]\nport = 0\n'
    if pacs:
        text += f'[[destinations]]\nae_title = "{pacs.ae_title}"\nhost = "{LOOPBACK}"\nport = {pacs.port}\n'
    path = folder / "mmga.toml"
    path.write_text(text + more)
    return path


@contextmanager
def serving_node(folder, *, pacs=None, more="", executable=MMGA, env=None):
    """``mmga serve`` in ``folder`` until the block ends, when it must stop cleanly. Gives its port."""
    port = free_port()
    log = folder / "node.log"
    command = [executable, "serve", "--config", write_config(folder, port=port, pacs=pacs, more=more)]
    with (
        log.open("w") as errors,
        (folder / "node.out").open("w") as output,
        subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=errors) as node,
    ):
        try:
            wait_until(lambda: node.poll() is not None or '"listening"' in log.read_text(), what="the node")
            assert node.poll() is None, log.read_text()
            yield port
            node.terminate()
            assert node.wait(timeout=120) == 0, log.read_text()
        finally:
            node.kill()


def first_link(folder):
    """The one-time link that the node in ``folder`` prints."""
    return wait_until((folder / "node.out").read_text, what="the link").split()[-1]


def wait_for_deliveries(folder, count):
    """Until the node in ``folder`` has had every object of this many reports acknowledged."""
    wait_until(lambda: (folder / "node.log").read_text().count('"event": "delivered"') >= count, what="the report")
