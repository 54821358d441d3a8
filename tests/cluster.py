"""A scratch PostgreSQL cluster on loopback. Import `cluster` and `postgres` into a conftest.py to use them."""

import contextlib
import glob
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

PASSWORD = "hunter2-scratch"


def program(name):
    """Debian keeps the server's programs off the PATH."""
    folders = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)  # noqa: PTH207
    return shutil.which(name, path=os.pathsep.join([*folders, os.environ.get("PATH", ""), "/usr/sbin"]))


def require(name):
    if program(name) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="swarm-postgres-"))
        self.port = free_port()
        self.url = f"postgresql://swarm:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.account = {}  # PostgreSQL will not run as root
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        self.run("initdb", "-D", "data", "-U", "swarm", "--pwfile=password", "-A", "md5", "-E", "UTF8", "--no-sync")
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")
        self.start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(AssertionError):  # a test may have left it stopped
            self.stop()
        shutil.rmtree(self.folder)

    def run(self, name, *args):
        environment = os.environ | {"PGPASSWORD": PASSWORD, "LC_ALL": "C"}
        done = subprocess.run(
            [program(name), *args], cwd=self.folder, env=environment, capture_output=True, text=True, **self.account
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self):
        self.run("pg_ctl", "-D", "data", "-l", "log", "-w", "start")

    def stop(self, mode="immediate"):
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        self.run("pg_ctl", "-D", "data", "-m", mode, "-w", "stop")

    def store(self, **parameters):
        """The URL of a store that nothing has used."""
        parameters = {"schema": f"s{secrets.token_hex(6)}"} | parameters
        return f"{self.url}?{'&'.join(f'{name}={value}' for name, value in parameters.items())}"

    def schema_of(self, store):
        return store.partition("schema=")[2].partition("&")[0]

    def sql(self, statement, *parameters):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []


_SHARED = pytest.StashKey()


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    """One for the whole session, however many folders import this. A test that stops it must start it again."""
    require("initdb")
    if _SHARED not in pytestconfig.stash:
        pytestconfig.stash[_SHARED] = shared = Cluster().__enter__()
        pytestconfig.add_cleanup(shared.__exit__)
    return pytestconfig.stash[_SHARED]


@pytest.fixture
def postgres(cluster):
    return cluster.store()
