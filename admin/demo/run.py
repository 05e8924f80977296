"""``mmga demo``: a scan goes by C-STORE to a real node, and the report by C-STORE to a PACS."""

import signal
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from PIL import Image
from pydicom import Dataset
from pydicom.uid import Comprehensive3DSRStorage

from mmga.admin.analyze.output_dir import ResultFolder
from mmga.admin.console.process import ConsoleProcess
from mmga.admin.demo.peers import LOOPBACK, PACS_TITLE, running_pacs, send
from mmga.admin.demo.scans import own_scan, phantom_scan
from mmga.common.errors import MmgaError
from mmga.common.terminal import progress, say
from mmga.conf.settings import Settings
from mmga.inference.data.findings import Algorithm
from mmga.scp.node import running
from mmga.scp.operations.status import read_status
from mmga.weights.manifest import Bundle

_POLL_S = 0.1


def run_demo(path: Path | None, *, out: Path, keep: bool) -> None:
    """Send the CT at ``path``, or the phantom, through a node to a PACS, and save the reports in ``out``.

    With ``keep``, the node and its console run until Ctrl-C. The node's own folder lies inside ``out``, and is
    removed afterwards. Raises :class:`MmgaError` if the scan cannot be sent or the node has a problem.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stored: list[Dataset] = []
    with ExitStack() as stack:
        with progress() as bars:
            images = own_scan(path, bars) if path else phantom_scan()
            folder = ResultFolder(out)
            data_dir = stack.enter_context(tempfile.TemporaryDirectory(prefix="node-", dir=out))
            pacs_port = stack.enter_context(running_pacs(stored))
            settings = _settings(data_dir, pacs_port=pacs_port)
            step = bars.add_task("Starting the node", total=None)
            port = stack.enter_context(running(settings)).port
            bars.update(step, description="Sending", total=len(images))
            for _ in send(images, port=port, called=settings.node.ae_title):
                bars.advance(step)
            bars.remove_task(step)
            bars.add_task("Waiting for the report", total=None)
            _wait_until_settled(settings, studies=len({image.StudyInstanceUID for image in images}))
        say(f"Sent {len(images)} images of {path or 'a generated phantom with a nodule in its left adrenal gland'}.")
        if not stored:
            say("The node skipped them, so the PACS got nothing. `mmga analyze` gives the reason.")
        _show(stored, folder)
        say(Algorithm.of(Bundle.open(), settings.inference.operating_point).notice)
        if keep:
            console = stack.enter_context(closing(ConsoleProcess(settings, logged=False)))
            console.start()
            console.tried.wait()
            # Words that DCMTK's storescu and pynetdicom's, which is installed beside mmga, both take.
            say(f"Send more, or stop with Ctrl-C: storescu -aec {settings.node.ae_title} {LOOPBACK} {port} DIR/*")
            with suppress(KeyboardInterrupt):
                _show_as_they_arrive(stored, folder, settings)


def _show_as_they_arrive(stored: list[Dataset], folder: ResultFolder, settings: Settings) -> None:
    while True:
        time.sleep(_POLL_S)
        if stored:
            _wait_until_settled(settings, studies=1)
            _show(stored, folder)


def _settings(data_dir: str, *, pacs_port: int) -> Settings:
    """The defaults, but for free ports and the long wait for more images: the demo sends all at once."""
    pacs = {"ae_title": PACS_TITLE, "host": LOOPBACK, "port": pacs_port}
    node = {"port": 0, "data_dir": data_dir}
    tables = {"node": node, "console": {"port": 0}, "timing": {"wait_s": 2}, "destinations": [pacs]}
    return Settings.model_validate(tables)


def _wait_until_settled(settings: Settings, *, studies: int) -> None:
    while True:
        status = read_status(settings)
        owed = status.studies.get("waiting") or status.studies.get("analysed")
        unsent = any(states.get("pending") for states in status.deliveries.values())
        if sum(status.studies.values()) >= studies and not owed and not unsent:
            return
        if status.problems:
            raise MmgaError(status.problems[0])
        time.sleep(_POLL_S)


def _show(stored: list[Dataset], folder: ResultFolder) -> None:
    """Take the reports out of the PACS, save them and print them."""
    reports: list[list[Dataset]] = []
    latest: dict[str, list[Dataset]] = {}
    while stored:
        result = stored.pop(0)
        if result.SOPClassUID == Comprehensive3DSRStorage:  # The node sends a report's SR first.
            reports.append([])
            latest[result.StudyInstanceUID] = reports[-1]
        latest[result.StudyInstanceUID].append(result)
    for objects in reports:
        report, *images = objects
        saved_in = folder.save(objects)[0].parent
        say(f"The PACS got: {report.ContentSequence[0].TextValue}")
        say(f"DICOM objects: {saved_in}")
        if images:
            Image.fromarray(images[0].pixel_array).save(saved_in / "key-image.png")
            say(f"Key image: {saved_in / 'key-image.png'}")
