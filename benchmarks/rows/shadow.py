"""A live study while a bundle in the shadow works through the earlier ones."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from bench import Bench
from sqlalchemy import select
from table import Comparison

from mmga.conf.settings import load_settings
from mmga.scp.ledger.bundle_tables import ShadowResultRow
from mmga.scp.ledger.connect import open_transaction
from mmga.weights.manifest import MANIFEST_NAME, Bundle
from support.commands import MMGA
from support.peers import wait_until


def measure(bench: Bench) -> Iterator[Comparison]:
    node = bench.node
    settings = load_settings(node.config)
    original = bench.scan_at(2.5)

    def send_some() -> list[float]:
        return [node.send_and_wait(study).stored_s for study in bench.studies(bench.count(4), original)]

    def shadow_verdicts() -> list[str]:
        time.sleep(0.1)
        with open_transaction(settings) as tx:
            return [sides["left"]["verdict"] for sides in tx.scalars(select(ShadowResultRow.sides))]

    alone = send_some()
    bench.run(MMGA, "shadow", _other_bundle(bench), "--config", node.config)
    before = len(wait_until(shadow_verdicts, what="the shadow's first result"))
    shadowed = send_some()
    assert len(shadow_verdicts()) > before or bench.sizes.smoke, "the shadow did no work while the studies were sent"
    assert set(shadow_verdicts()) == {"flagged"}
    bench.run(MMGA, "shadow", "--stop", "--config", node.config)
    path = "A live study beside a shadow bundle, first slice sent to report stored"
    yield Comparison(path, shadowed, "the same with no shadow", alone)


def _other_bundle(bench: Bench) -> Path:
    """The shipped networks. One threshold differs, since the node refuses the served bundle as a shadow."""
    shipped = Bundle.open()
    folder = shutil.copytree(shipped.folder, bench.new_folder() / "bundle")
    thresholds = shipped.manifest.thresholds.model_copy(update={"C": shipped.manifest.thresholds.C * 0.99})
    (folder / MANIFEST_NAME).write_text(
        shipped.manifest.model_copy(update={"thresholds": thresholds}).model_dump_json()
    )
    return folder
