"""Inside the console's process. The node gives it the settings and a listening socket, on standard input.

The settings of each reload follow on the same pipe.
"""

import fcntl
import logging
import os
import pickle
import socket
import sys
import threading
import warnings

import uvicorn

from mmga.admin.console.app import build_app
from mmga.admin.console.teaching.case_keeper import CaseKeeper
from mmga.admin.console.web.dependencies import Site, open_site
from mmga.common import logs
from mmga.common.terminal import explain
from mmga.conf.settings import Settings
from mmga.scp.operations.check import console_lock
from mmga.scp.workflow.operating_point import OperatingPoints

_FROM_NODE = os.fdopen(0, "rb", closefd=False)
"""Not ``sys.stdin``, whose lock Python wants as it exits, while a thread is waiting in it."""


def serve(settings: Settings, listener: socket.socket) -> None:
    """Serve the console on ``listener`` until the process ends. There is no access log: a URL may hold a patient's
    name.
    """
    with console_lock(settings).open("a+") as lock, open_site(settings, node_pid=os.getppid()) as site:
        threading.Thread(target=_follow_node, args=[site], daemon=True).start()
        fcntl.flock(lock, fcntl.LOCK_EX)
        threading.Thread(target=CaseKeeper(site).run, daemon=True).start()
        config = uvicorn.Config(
            build_app(site),
            log_config=None,
            log_level=logging.CRITICAL,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            ssl_certfile=settings.console.certificate,
            ssl_keyfile=settings.console.private_key,
        )
        uvicorn.Server(config).run([listener])


def _follow_node(site: Site) -> None:
    """The console ends with the pipe. It also ends if it cannot take new settings, and the node starts it again."""
    try:
        while True:
            settings = pickle.load(_FROM_NODE)
            site.points = OperatingPoints(settings)
            site.settings = settings
    finally:
        os._exit(0)


def main() -> None:
    """Read the settings and the socket from standard input, and serve. Exits with 1 if the console fails."""
    settings, descriptor, logged = pickle.load(_FROM_NODE)
    warnings.simplefilter("ignore")  # Standard error is the node's log, and a warning may quote a header.
    logging.getLogger().addHandler(logging.NullHandler())
    logs.silence_libraries()
    if logged:
        logs.log_to_stderr()
    try:
        serve(settings, socket.socket(fileno=descriptor))
    except Exception as error:
        logs.warning("console failed", reason=explain(error) or logs.describe(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
