"""The table ``[console]``."""

from mmga.conf.values import Port, Table


class Console(Table):
    port: Port = 8080
