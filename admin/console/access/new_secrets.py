"""A link or token that was just made, held in memory for a few minutes so that its page can be loaded again."""

import secrets
from dataclasses import dataclass, field

from mmga.admin.console.access import accounts
from mmga.scp.ledger.console_tables import PassKind
from mmga.scp.ledger.database import Transaction

SHOWN_MINUTES = 10


@dataclass(frozen=True)
class NewSecret:
    owner: str
    is_token: bool
    text: str = field(repr=False)
    session: str | None = field(repr=False)
    """Only the session that made it is shown it."""
    made_at: float


class NewSecrets:
    """The new secrets of one console, each under a random key."""

    def __init__(self) -> None:
        self._by_key: dict[str, NewSecret] = {}

    def keep(self, secret: NewSecret) -> str:
        """Hold ``secret``, and return the key by which :meth:`find` gives it."""
        key = secrets.token_hex(8)
        self._by_key[key] = secret
        return key

    def find(self, tx: Transaction, key: str, session: str | None) -> NewSecret | None:
        """Return the secret, or None if it is another session's, is too old to show, or no longer works."""
        for held_key, held in list(self._by_key.items()):
            if held.made_at + SHOWN_MINUTES * 60 <= tx.now:
                self._by_key.pop(held_key, None)
        secret = self._by_key.get(key)
        if not secret or secret.session != session:
            return None
        if secret.is_token:
            return secret if accounts.find_token(tx, secret.text) else None
        code = secret.text.rpartition("#")[2]
        return secret if accounts.find_credential(tx, code, PassKind.LINK) else None
