"""Every setting, with its default. ``default.toml`` explains each one."""

import ipaddress
import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from mmga.conf.backfill import Backfill
from mmga.conf.cluster import Cluster
from mmga.conf.console import Console
from mmga.conf.destinations import (
    Destination,
    DicomwebDestination,
    DimseDestination,
    FolderDestination,
    Hl7Destination,
    parse_destination,
)
from mmga.conf.learning import Learning
from mmga.conf.reconcile import Reconcile
from mmga.conf.rules import Rule
from mmga.conf.sso import SingleSignOn
from mmga.conf.values import (
    WILDCARD,
    AETitle,
    Amount,
    AnyCase,
    Count,
    Host,
    IpNetwork,
    LocalPath,
    OperatingPoint,
    Port,
    Span,
    Table,
    is_loopback,
)


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "mmga").absolute()


class NodeSettings(Table):
    ae_title: AETitle = "MMGA"
    host: Host = "127.0.0.1"
    port: Port = 11112
    data_dir: LocalPath = Field(default_factory=_default_data_dir)
    workers: Count = 1
    tls: bool = False
    silent: bool = False

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)


class InferenceSettings(Table):
    operating_point: OperatingPoint = "A"
    bundle: LocalPath | None = None
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), AnyCase] = "auto"
    threads: Count | None = None
    scorer: Annotated[Literal["default", "mmga", "fusion", "forest"], AnyCase] = "default"
    second_opinions: tuple[Annotated[Literal["mmga", "fusion", "forest"], AnyCase], ...] = ()
    refine_outlines: bool = False
    guideline: Annotated[Literal["none", "acr-2017"], AnyCase] = "none"


class Timing(Table):
    quiet_s: Amount = 1
    wait_s: Amount = 60
    analysis_timeout_s: Span = 300
    connect_timeout_s: Span = 10
    idle_timeout_s: Span = 120
    commitment_wait_s: Span = 600
    give_up_days: Span = 7
    keep_images_days: Amount = 3
    keep_undecided_days: Amount = 30
    keep_details_days: Span | None = None


class Limits(Table):
    associations: Count = 64
    instance_mb: Count = 2048
    series_instances: Count = 10000
    worker_memory_mb: Count = 8192
    min_free_mb: Count = 1024


class HealthLimits(Table):
    backlog_minutes: Span = 30
    silence_hours: Span = 96


class Tls(Table):
    certificate: LocalPath
    private_key: LocalPath
    trusted_certificates: LocalPath


class Sender(Table):
    """One line of the allow-list."""

    ae_title: AETitle
    host: IpNetwork

    def is_at(self, address: str) -> bool:
        """Return whether this line allows a peer at this IP address."""
        if self.host == WILDCARD:
            return True
        peer = ipaddress.ip_address(address)
        if isinstance(peer, ipaddress.IPv6Address) and peer.ipv4_mapped:
            peer = peer.ipv4_mapped
        return peer in ipaddress.ip_network(self.host, strict=False)

    def is_called(self, ae_title: str) -> bool:
        """Return whether this line allows this calling AE title."""
        return self.ae_title in (WILDCARD, ae_title)


class Settings(Table):
    """A whole config file.

    >>> Settings.model_validate({"inference": {"operating_point": "b"}}).inference.operating_point
    'B'
    """

    node: NodeSettings = Field(default_factory=NodeSettings)
    inference: InferenceSettings = InferenceSettings()
    timing: Timing = Timing()
    limits: Limits = Limits()
    health: HealthLimits = HealthLimits()
    console: Console = Console()
    sso: SingleSignOn | None = None
    reconcile: Reconcile = Reconcile()
    learning: Learning = Learning()
    backfill: Backfill = Backfill()
    cluster: Cluster = Cluster()
    tls: Tls | None = None
    senders: tuple[Sender, ...] = ()
    destinations: tuple[Annotated[Destination, PlainValidator(parse_destination)], ...] = ()
    rules: tuple[Rule, ...] = ()

    @property
    def effective_destinations(self) -> tuple[Destination, ...]:
        """Where reports go: the destinations, or else the results folder."""
        return self.destinations or (FolderDestination(name="results", path=self.node.data_dir / "results"),)

    @property
    def asks_commitment(self) -> bool:
        """Whether any destination is asked for storage commitment."""
        return any(isinstance(each, DimseDestination) and each.storage_commitment for each in self.destinations)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not self.node.on_loopback and not self.senders:
            raise ValueError(
                f"node.host = {self.node.host!r} is beyond loopback, so [[senders]] must list who may send "
                '(ae_title = "*" with host = "*" lets anyone)'
            )
        for key, entries in (("destinations", self.destinations), ("rules", self.rules)):
            names = [entry.name for entry in entries]
            repeated = [name for name in names if names.count(name) > 1]
            if repeated:
                raise ValueError(f"{key}: two have name = {repeated[0]!r}")
        for rule in self.rules[:-1]:
            if not (rule.sender or rule.older_than_days or rule.header):
                raise ValueError(f"rules: {rule.name!r} has no condition, so no rule after it would ever apply")
        if self.rules and all(rule.action == "analyse" for rule in self.rules):
            raise ValueError('rules: none has action = "skip", and what no rule skips is analysed: end with one')
        peers = [each for each in self.destinations if isinstance(each, DimseDestination | Hl7Destination)]
        if self.tls is None and (self.node.tls or any(peer.tls for peer in peers)):
            raise ValueError("tls = true needs a [tls] table with certificate, private_key and trusted_certificates")
        archives = [each.name for each in self.destinations if isinstance(each, DimseDestination | DicomwebDestination)]
        if self.reconcile.source and self.reconcile.source not in archives:
            raise ValueError(
                f"reconcile.source = {self.reconcile.source!r} should be the name of a DIMSE or DICOMweb destination: "
                f"{'there are ' + ', '.join(archives) if archives else 'add the PACS to [[destinations]]'}"
            )
        if self.timing.wait_s < self.timing.quiet_s:
            raise ValueError(f"timing.wait_s = {self.timing.wait_s:g} is shorter than timing.quiet_s")
        return self
