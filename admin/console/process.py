"""The console's process, from the node's side. No failure of it stops the node. No web library is loaded."""

import pickle
import subprocess
import sys
import threading
import time
from functools import partial

from mmga.admin.console.access import accounts
from mmga.common import logs
from mmga.common.background_thread import BackgroundThread
from mmga.common.errors import MmgaError
from mmga.common.terminal import say
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.operations.check import console_socket
from mmga.scp.policy.timing import back_off_s

_SOUND_AFTER_S = 60


class ConsoleProcess:
    """Keeps a console running from :meth:`start` until :meth:`close`. Unless ``logged``, the console logs nothing."""

    def __init__(self, settings: Settings, *, logged: bool = True) -> None:
        self._settings = settings
        self._logged = logged
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        self._announced = False
        self._writer = BackgroundThread(threading.Event())
        self.tried = threading.Event()
        """Set once the first start has been tried, and any one-time link printed."""

    def start(self) -> None:
        """Start the console in the background, and start it again whenever it ends."""
        threading.Thread(target=self._keep_running, name="console", daemon=True).start()

    def update(self, settings: Settings) -> None:
        """Give the console the settings of a reload. It does not wait, so a console that hangs holds up nothing."""
        with self._lock:
            self._settings = _at_port(settings, self._settings.console.port)
            self._send(self._settings)

    def _send(self, message: object) -> None:
        """Call with the lock. A console that has ended gets the settings when it starts again."""
        if self._child and self._child.stdin:
            self._writer.submit(partial(self._child.stdin.write, pickle.dumps(message)))

    def close(self) -> None:
        """Kill the console, and wait until it has ended."""
        with self._lock:
            self._closed.set()
            self._writer.close()
            if self._child:
                self._child.kill()  # Each of its changes is a transaction, or was never acknowledged.
                self._child.wait()

    def _keep_running(self) -> None:
        failures = 0
        while not self._closed.is_set():
            began = time.monotonic()
            try:
                reason = self._run()
            except Exception as error:
                reason = str(error) if isinstance(error, MmgaError) else logs.describe(error)
            self.tried.set()
            failures = 1 if time.monotonic() - began > _SOUND_AFTER_S else failures + 1
            if not self._closed.is_set():
                logs.warning("console down", reason=reason, retry_s=back_off_s(failures), detail="the node goes on")
                self._closed.wait(back_off_s(failures))

    def _run(self) -> str:
        """Until the console ends. It ends by itself when its standard input closes, as when the node is killed."""
        with self._lock:
            if self._closed.is_set():
                return "closed"
            with console_socket(self._settings.console) as listener:
                self._settings = _at_port(self._settings, listener.getsockname()[1])
                command = [sys.executable, "-P", "-m", "mmga.admin.console.server"]
                child = subprocess.Popen(
                    command, bufsize=0, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], start_new_session=True
                )
                self._child = child
                self._send((self._settings, listener.fileno(), self._logged))
        with child:
            logs.info("console started", url=self._settings.console.address, pid=child.pid)
            self._announce()
            self.tried.set()
            return f"its process ended with status {child.wait()}"

    def _announce(self) -> None:
        """The link goes to standard output alone, and never to the log."""
        if self._announced:
            return
        with open_transaction(self._settings, writing=True) as tx:
            link = accounts.first_link(tx, self._settings.console)
        self._announced = True
        if link:
            say(f"Console: set the password of the user admin with this one-time link: {link}")


def _at_port(settings: Settings, port: int) -> Settings:
    return settings.model_copy(update={"console": settings.console.model_copy(update={"port": port})})
