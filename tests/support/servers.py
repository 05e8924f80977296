"""PostgreSQL and Redis of a test's own, on loopback. A test that needs an absent one skips and says so."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.peers import LOOPBACK, free_port, is_listening, program, wait_until

PASSWORD = "hush/p@ss#word"
"""Typed into the URLs as it is."""


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.process = None

    def launch(self, command, is_ready, **options):
        log = self.folder / "server.log"
        with log.open("a") as output:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output, **options)
        wait_until(lambda: self.process.poll() is not None or is_ready(), what=command[0])
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        """With no chance to tidy up."""
        if self.process:
            self.process.send_signal(self.crash)
            self.process.wait()
            self.process = None


class Postgres(Server):
    crash = signal.SIGQUIT

    def __init__(self, folder, *, durable):
        super().__init__(folder)
        self.psycopg = pytest.importorskip("psycopg")
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not found:
            pytest.skip("needs PostgreSQL: apt-get install postgresql")
        self.programs = found[-1].parent
        self.durable = durable
        self.numbers = itertools.count()
        self.account = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        if self.account:
            shutil.chown(folder, "nobody")
        (folder / "password").write_text(PASSWORD)
        options = "-D data -U mmga --pwfile password -A scram-sha-256 -E UTF8 --locale C.UTF-8 --no-sync"
        subprocess.run([found[-1], *options.split()], cwd=folder, check=True, capture_output=True, **self.account)

    def start(self):
        options = f"-D data -h {LOOPBACK} -p {self.port} -c unix_socket_directories= -c fsync={int(self.durable)}"
        self.launch([self.programs / "postgres", *options.split()], self.is_ready, **self.account)

    def is_ready(self):
        with suppress(self.psycopg.OperationalError):
            return self.ask("SELECT 1")

    def ask(self, statement, database="postgres"):
        login = {"host": LOOPBACK, "port": self.port, "user": "mmga", "password": PASSWORD, "dbname": database}
        with self.psycopg.connect(**login, autocommit=True) as link:
            cursor = link.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self, options=""):
        """Its URL."""
        name = f"ledger{next(self.numbers)}"
        self.ask(f"CREATE DATABASE {name} {options}")
        return f"postgresql://mmga:{PASSWORD}@{LOOPBACK}:{self.port}/{name}"

    def drop_databases(self):
        """It is quick while their files have not reached the disk."""
        for (name,) in self.ask("SELECT datname FROM pg_database WHERE datname LIKE 'ledger%'"):
            self.ask(f"DROP DATABASE {name} WITH (FORCE)")


class Redis(Server):
    """It keeps nothing on disk. With ``keys``, a certificate and its private key, it speaks only TLS."""

    crash = signal.SIGKILL

    def __init__(self, folder, keys=None):
        super().__init__(folder)
        self.redis = pytest.importorskip("redis")
        self.keys = keys
        pytest.importorskip("celery")
        self.url = f"{'rediss' if keys else 'redis'}://:{PASSWORD}@{LOOPBACK}:{self.port}/0"

    def start(self):
        options = [
            "--bind",
            LOOPBACK,
            "--save",
            "",
            "--requirepass",
            PASSWORD,
            "--port",
            "0" if self.keys else str(self.port),
        ]
        if self.keys:
            options += ["--tls-port", str(self.port), "--tls-auth-clients", "no"]
            options += ["--tls-cert-file", self.keys[0], "--tls-key-file", self.keys[1]]
        self.launch([program("redis-server", package="redis-server"), *options], lambda: is_listening(self.port))

    def client(self):
        return self.redis.Redis(LOOPBACK, self.port, password=PASSWORD)


@contextmanager
def _running(kind, **options):
    """In a folder that another account can reach, which pytest's are not."""
    with tempfile.TemporaryDirectory(prefix="mmga-server-") as folder:
        server = kind(Path(folder), **options)
        try:
            server.start()
            yield server
        finally:
            server.stop()


def run_postgres(*, durable=False):
    """Unless ``durable`` it syncs nothing, which only a power cut would show."""
    return _running(Postgres, durable=durable)


def run_redis(*, keys=None):
    return _running(Redis, keys=keys)
