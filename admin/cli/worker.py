"""``mmga worker``."""

from mmga.admin.cli.options import Config


def worker(config: Config = None) -> None:
    """Analyse studies for a node on another machine. It runs until it is stopped."""
    from mmga.common.extras import extra_needed
    from mmga.conf.settings import load_settings

    settings = load_settings(config)
    with extra_needed("`mmga worker`"):
        from mmga.scp.cluster.worker_service import serve

    serve(settings)
