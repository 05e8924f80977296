"""The table ``[learning]``: what the node keeps for ``mmga train --from-reads``."""

from mmga.conf.values import Table


class Learning(Table):
    """Teaching cases are patients' images that outlive ``timing.keep_images_days``, so an admin must ask for them."""

    keep_cases: bool = False
