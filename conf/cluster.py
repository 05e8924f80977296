"""The table ``[cluster]``."""

from mmga.conf.values import Table


class Cluster(Table):
    pass
