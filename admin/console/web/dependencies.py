"""What every request shares, and who is making it."""

import hmac
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, HTTPException, Path, Request

from mmga.admin.console.web.throttle import Throttle
from mmga.common.roles import Role
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import ledger_of
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.node_state import Clock
from mmga.scp.ledger.tables import StudyRow
from mmga.scp.workflow.operating_point import OperatingPoints

LARGEST_NUMBER = 2**63 - 1
_ONE_VIEW_S = 600


@dataclass(frozen=True)
class Caller:
    """The user or the token that makes a request."""

    name: str
    role: Role
    actor: str
    """As the audit trail names it."""
    session: str | None = field(default=None, repr=False)
    """None for a token."""

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN

    @property
    def may_sign(self) -> bool:
        return self.role is Role.RADIOLOGIST and self.session is not None

    @property
    def csrf(self) -> str:
        """The token that this session's forms must carry."""
        return hmac.new((self.session or "").encode(), b"csrf", "sha256").hexdigest()


@dataclass(eq=False)
class Site:
    """What the console holds for its whole life: the settings, the ledger and the login throttle."""

    settings: Settings
    reading: Ledger
    writing: Ledger
    """Its transactions hold the node up, so they are kept short."""
    points: OperatingPoints
    throttle: Throttle
    node_pid: int | None
    _views: dict[tuple[str, str, int | None], float] = field(default_factory=dict)

    def audit(self, caller: Caller, action: str, study_id: int | None = None, detail: str = "") -> None:
        """Add the caller's action to the audit trail, in a transaction of its own."""
        with self.writing.begin() as tx:
            tx.record(action, tx.get(StudyRow, study_id) if study_id else None, detail, actor=caller.actor)

    def audit_view(self, caller: Caller, action: str, study_id: int | None = None) -> None:
        """Like :meth:`audit`, but a repeat within ten minutes is left out, or a page that refreshes would fill the
        trail.
        """
        key = (caller.actor, action, study_id)
        now = self.reading.clock()
        if self._views.get(key, 0) <= now:
            self.audit(caller, action, study_id)
            recent = {view: ends_at for view, ends_at in self._views.items() if ends_at > now}
            recent[key] = now + _ONE_VIEW_S
            self._views = recent


@contextmanager
def open_site(settings: Settings, *, node_pid: int | None = None, clock: Clock = time.time) -> Iterator[Site]:
    """Open the ledger for reading and for writing until the block ends. Health lists the workers of ``node_pid``."""
    with ledger_of(settings, clock=clock) as writing, ledger_of(settings, clock=clock, writing=False) as reading:
        yield Site(settings, reading, writing, OperatingPoints(settings), Throttle(clock), node_pid)


def get_study(tx: Transaction, study_id: int) -> StudyRow:
    """Return the study with this number. Raises a 404 if there is none."""
    study = tx.get(StudyRow, study_id)
    if not study:
        raise HTTPException(404, f"there is no study {study_id}")
    return study


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _form_fields(request: Request) -> Mapping[str, object]:
    return await request.form()


def _with_role(*roles: Role) -> object:
    async def caller(request: Request) -> Caller:
        found: Caller = request.state.caller
        if found.role not in roles:
            raise HTTPException(403, f"this needs the role {' or '.join(roles)}")
        return found

    return Depends(caller)


SiteDep = Annotated[Site, Depends(_site)]
FormFields = Annotated[Mapping[str, object], Depends(_form_fields)]
ReaderDep = Annotated[Caller, _with_role(Role.READER, Role.RADIOLOGIST, Role.ADMIN)]
RadiologistDep = Annotated[Caller, _with_role(Role.RADIOLOGIST)]
RadiologistOrAdminDep = Annotated[Caller, _with_role(Role.RADIOLOGIST, Role.ADMIN)]
AdminDep = Annotated[Caller, _with_role(Role.ADMIN)]
SenderDep = Annotated[Caller, _with_role(Role.SENDER, Role.ADMIN)]
PathNumber = Annotated[int, Path(ge=0, le=LARGEST_NUMBER)]
