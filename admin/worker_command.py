"""``mmga worker``."""

from mmga.admin.options import Config


def worker(config: Config = None) -> None:
    """Analyse studies for a node on another machine. It runs until it is stopped."""
    from mmga.conf.settings import load_settings
    from mmga.scp.cluster import extra_needed

    settings = load_settings(config)
    with extra_needed("`mmga worker`"):
        from mmga.scp.cluster.station import serve

    serve(settings)
