"""The table ``[backfill]``."""

from mmga.conf.values import Table


class Backfill(Table):
    pass
