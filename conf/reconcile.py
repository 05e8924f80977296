"""The table ``[reconcile]``: the node asks the PACS for recent studies, and fetches those that did not reach it."""

from typing import Annotated

from pydantic import Field

from mmga.conf.values import Count, OneOrMore, Span, Table, Text


class Reconcile(Table):
    """It is off while there is no ``source``."""

    source: Text | None = None
    days: Annotated[Count, Field(le=31)] = 2
    every_minutes: Span = 5
    descriptions: Annotated[tuple[Text, ...], OneOrMore] = ("spine", "lumbar")
