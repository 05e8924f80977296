"""``mmga serve`` on default settings, with an Orthanc as its PACS."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from node_log import Event, events, moment
from studies import Study

from support.commands import serving_node
from support.peers import Orthanc, run_orthanc, storescu, wait_until


class Timings(NamedTuple):
    """Seconds from the start of sending."""

    sent_s: float
    analysed_s: float
    stored_s: float


@dataclass(frozen=True)
class LiveNode:
    folder: Path
    port: int
    pacs: Orthanc

    @property
    def config(self) -> Path:
        return self.folder / "mmga.toml"

    def events(self, name: str, study: Study) -> list[Event]:
        return [event for event in events(self.folder / "node.log", name) if event["study_uid"] == study.uid]

    def wait_for(self, name: str, study: Study) -> float:
        """When it happened, by the log. So this need not look often, which would take a core from the node."""

        def look() -> list[Event]:
            found = self.events(name, study)
            if not found:
                time.sleep(0.2)
            return found

        return moment(wait_until(look, what=f"the study to be {name}")[-1])

    def wait_for_report(self, study: Study) -> float:
        """When the PACS had acknowledged all of it. It must be the only one, flagged, and made from every image."""
        stored_at = self.wait_for("delivered", study)
        assert sum(int(event["detail"].split()[0]) for event in self.events("received", study)) == len(study.files)
        query = {"Level": "Series", "Query": {"StudyInstanceUID": study.uid}, "Expand": True}
        series = [each["MainDicomTags"] for each in json.loads(self.pacs.fetch("/tools/find", json.dumps(query)))]
        assert [each["SeriesDescription"] for each in series] == ["MMGA adrenal FLAGGED"] * 2, series
        return stored_at

    def send_and_wait(self, study: Study) -> Timings:
        """From ``storescu`` to its report in the PACS."""
        started = time.time()
        storescu(study.folder, port=self.port)
        sent = time.time()
        stored = self.wait_for_report(study)
        return Timings(sent - started, self.wait_for("analysed", study) - started, stored - started)

    def peaks_mb(self) -> tuple[float, float]:
        """The most resident memory so far of the worker, which is the largest child, and of the listener's process."""
        (listener,) = (each for each in psutil.Process().children() if str(self.config) in each.cmdline())
        return max(map(_peak_mb, listener.children(recursive=True))), _peak_mb(listener)


def _peak_mb(process: psutil.Process) -> float:
    (kib,) = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    return int(kib) * 1024 / 1e6


@contextmanager
def live_node(folder: Path) -> Iterator[LiveNode]:
    as_archive = {"DicomAlwaysAllowFind": True, "DicomAlwaysAllowGet": True}
    with run_orthanc(folder / "orthanc", **as_archive) as pacs, serving_node(folder, pacs=pacs) as port:
        yield LiveNode(folder, port, pacs)
