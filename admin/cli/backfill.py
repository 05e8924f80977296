"""``mmga backfill``."""

import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmga.admin.cli.options import Config
from mmga.admin.truth.row_numbers import left_out_lines, name_rows
from mmga.common.errors import MmgaError
from mmga.common.plural import counted
from mmga.common.terminal import progress, say, warn

if TYPE_CHECKING:
    from rich.progress import Progress

    from mmga.conf.settings import Settings
    from mmga.scp.backfill.study_query import Listing

_FIRST_DAY = date(1900, 1, 1)


def backfill(
    first: Annotated[
        str | None, typer.Option("--from", metavar="DATE", help="The first Study Date, such as 2019-01-31.")
    ] = None,
    last: Annotated[str | None, typer.Option("--to", metavar="DATE", help="The last. By default today.")] = None,
    table: Annotated[
        Path | None, typer.Option(metavar="TRUTH.csv", help="Only this table's studies. It needs no dates.")
    ] = None,
    description: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Only studies whose description holds this. Repeat for any of several."),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="The findings. By default backfill-FROM-TO.csv.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the studies, and fetch nothing.")] = False,
    send: Annotated[bool, typer.Option("--send", help="Store the reports in the archive.")] = False,
    send_to: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Send the reports to this destination. May be repeated.")
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="The destination that is the archive.")] = None,
    retrieve: Annotated[
        str | None, typer.Option(metavar="HOW", help="From a DIMSE archive: auto, get or move.")
    ] = None,
    rate: Annotated[str | None, typer.Option(metavar="N", help="At most this many studies an hour.")] = None,
    hours: Annotated[str | None, typer.Option(metavar="FROM-TO", help="Work only then, such as 19:00-07:00.")] = None,
    config: Config = None,
) -> None:
    """Screen old studies from the PACS. It needs the running node. Run it again to resume."""
    from mmga.conf.settings import load_settings
    from mmga.scp.backfill.dry_run import preview
    from mmga.scp.backfill.run import choose_destinations, run_backfill
    from mmga.scp.backfill.study_query import Selection

    if first is None and table is None:
        raise typer.BadParameter("give the first date, or a --table", param_hint="--from")
    rows = _rows_by_study(table) if table else {}
    selection = Selection(
        _FIRST_DAY if first is None else _day(first, "--from"),
        date.today() if last is None else _day(last, "--to"),
        tuple(description or ()),
        tuple(rows),
    )
    if selection.first > selection.last:
        raise typer.BadParameter(f"it is after {selection.last}", param_hint="--from")
    if not all(text.strip() for text in selection.descriptions):
        raise typer.BadParameter("it is blank, and would match every study", param_hint="--description")
    settings = _override(load_settings(config), source=source, retrieve=retrieve, studies_per_hour=rate, hours=hours)
    destinations = choose_destinations(settings, send=send, send_to=send_to or ())
    span = table.stem if table else f"{selection.first:%Y%m%d}-{selection.last:%Y%m%d}"
    csv = csv or Path(f"backfill-{span}.csv")
    with progress() as bars:
        display = _Display(bars, rows)
        if dry_run:
            for found, action in preview(settings, selection, watcher=display):
                say(f"{found.day}  {found.uid}  {found.description!r}  {action}")
            say("This was a dry run: nothing was fetched, written or sent.")
            raise typer.Exit(display.is_short)
        summary = run_backfill(settings, selection, csv=csv, watcher=display, destinations=destinations)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(summary.outcomes.items()))
    say(f"Studies: {counts or 'none'}. Flagged: {summary.flagged}. The findings are in {csv}")
    names = ", ".join(destination.name for destination in destinations)
    say(
        f"Studies sent to {names}: {summary.sent}"
        if destinations
        else "Nothing was sent: --send stores the reports in the archive."
    )
    failed = summary.outcomes["failed"]
    if failed:
        warn(f"studies that failed: {failed}. The CSV says why, and the same command tries them again")
    raise typer.Exit(bool(failed) or display.is_short)


def _rows_by_study(path: Path) -> dict[tuple[str, str], list[int]]:
    """The numbers of the table's rows, by the DICOM keyword and the value that name their study."""
    from mmga.admin.truth.table import read_truth

    table = read_truth(path)
    for line in left_out_lines(table.left_out) if table.left_out else ():
        warn(line)
    rows: dict[tuple[str, str], list[int]] = {}
    for row in table.rows:
        key = ("StudyInstanceUID", row.study_uid) if row.study_uid else ("AccessionNumber", row.accession)
        rows.setdefault(key, []).append(row.number)
    if not rows:
        raise MmgaError(f"no row of {path} can be used")
    return rows


def _day(text: str, option: str) -> date:
    """The year comes first, since 01/02 is two days in two countries."""
    found = re.fullmatch(r"([0-9]{4})(?:[-./]([0-9]{1,2})[-./]([0-9]{1,2})|([0-9]{2})([0-9]{2}))", text.strip())
    if found:
        with suppress(ValueError):
            day = date(*(int(part) for part in found.groups() if part))
            if day >= _FIRST_DAY:
                return day
    raise typer.BadParameter(f"{text!r} is no date such as 2019-01-31", param_hint=option)


def _override(settings: "Settings", **options: str | None) -> "Settings":
    from pydantic import ValidationError

    from mmga.conf.backfill import Backfill

    given = {key: value for key, value in options.items() if value is not None}
    try:
        table = Backfill.model_validate(settings.backfill.model_dump() | given)
    except ValidationError as error:
        cause = error.errors()[0]
        key = str(cause["loc"][0])
        message = cause["msg"].removeprefix("Value error, ").removeprefix("Input ")
        option = "--rate" if key == "studies_per_hour" else f"--{key}"
        raise typer.BadParameter(f"{given[key]!r} {message}", param_hint=option) from None
    return settings.model_copy(update={"backfill": table})


class _Display:
    """A bar on a terminal. Each new cause of a wait is also a line, which a log keeps."""

    def __init__(self, bars: "Progress", rows: dict[tuple[str, str], list[int]]) -> None:
        self._bars = bars
        self._rows = rows
        self._task = bars.add_task("Listing", total=1)
        self._total = 0
        self._cause: str | None = None
        self.is_short = False

    def listing(self, share: float, found: int) -> None:
        self._bars.update(self._task, completed=share, description=f"Listing: {counted(found, 'study', 'studies')}")

    def listed(self, listing: "Listing", method: str) -> None:
        self._total = len(listing.studies)
        self._bars.reset(self._task, total=self._total, description=f"0 of {self._total} studies")
        say(f"Studies found: {self._total}. The archive's images come by {method}.")
        if listing.absent:
            self.is_short = True
            numbers = sorted(number for key in listing.absent for number in self._rows[key])
            warn(f"the archive lists no such CT study for {name_rows(numbers)} of the table")
        for gap in listing.gaps:
            self.is_short |= gap.is_likely
            cause = "as the archive seems to cap a reply" if gap.is_likely else "if the archive caps a reply"
            warn(f"studies of {gap.keys} may be missing, {cause} at {gap.count}: no query tells them apart")

    def advanced(self, done: int) -> None:
        self._bars.update(self._task, completed=done, description=f"{done} of {self._total} studies")

    def waiting(self, cause: str | None) -> None:
        if cause and cause != self._cause:
            warn(f"waiting: {cause}")
        self._cause = cause
