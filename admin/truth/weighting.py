"""Weights that undo the way in which people choose the studies that they read."""

from collections.abc import Collection, Mapping, Sequence

from mmga.common.errors import MmgaError
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.scores import Entry, scored_studies


def weigh_reads(
    tx: Transaction,
    known: Collection[int],
    studies: Sequence[Entry],
    *,
    seen_flagged: Mapping[int, bool],
    bundle_hash: str,
) -> tuple[dict[int, float], list[str]]:
    """Return how many studies each of the ``known`` ones stands for, and sentences that say so.

    Each stands for all that were as likely to be read: the flagged, or the others. ``seen_flagged`` says which of
    those a study was in when it was first read. A study that cannot be used gets no weight. Raises
    :class:`MmgaError` if one of the two groups has no known study.
    """
    scored = scored_studies(tx, bundle_hash)
    groups = {number: seen_flagged.get(number, is_flagged) for number, is_flagged in scored.items()}
    # Live studies and backfill are read at different rates, so neither can stand for the other. Truths of unflagged
    # studies are the scarce ones, so those decide.
    backfill = {study.id for study in studies if study.backfill}
    unflagged = [number in backfill for number in known if not groups.get(number)]
    use_backfill = sum(unflagged) > len(unflagged) / 2 or backfill.issuperset(known)
    weights = {number: 1.0 for number in known if (number in backfill) is use_backfill}
    notes = []
    if len(weights) < len(known):
        used, other = ("backfill", "live") if use_backfill else ("live", "backfill")
        left_out = len(known) - len(weights)
        notes.append(f"Only {used} studies count, as the {other} ones are read at another rate: {left_out} left out")
    for is_flagged, name in ((True, "flagged"), (False, "not flagged")):
        members = [number for number, group in groups.items() if group is is_flagged]
        members = [number for number in members if (number in backfill) is use_backfill]
        if not members:
            continue
        read = [number for number in members if number in weights]
        if not read:
            raise MmgaError(f"none of the {len(members)} studies that were {name} is read, so its errors are unknown")
        weight = len(members) / len(read)
        weights |= dict.fromkeys(read, weight)
        notes.append(f"Of {len(members)} studies {name}, {len(read)} are read: each counts {weight:.1f} times.")
    return weights, notes
