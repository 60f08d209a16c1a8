"""A throwaway PostgreSQL server on the loopback interface, for tests and benchmarks."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "s3cret-word"
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
MISSING = "PostgreSQL with pgvector is not installed: see `make postgres`, or set POSTGRES_BIN."


def programs():
    """The folder of `initdb`, if pgvector is installed with it."""
    on_path = shutil.which("initdb")
    places = [
        os.environ.get("POSTGRES_BIN"),
        on_path and Path(on_path).parent,
    ]
    for place in filter(None, places):
        if (config := Path(place, "pg_config")).exists():
            shared = subprocess.check_output([config, "--sharedir"], text=True).strip()
            if Path(shared, "extension/vector.control").exists():
                return Path(place)
    return None


class Server:
    def __init__(self, programs, *settings):
        self._programs, self._settings, self._numbers = programs, settings, itertools.count()
        self._folder = Path(tempfile.mkdtemp())
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"postgresql://owner:{PASSWORD}@127.0.0.1:{self._port}/postgres"

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run(
            "initdb", "-U", "owner", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def new_gallery(self):
        return f"{self.url}?gallery=g{next(self._numbers)}"

    def start(self):
        settings = ["listen_addresses=127.0.0.1", f"port={self._port}", "unix_socket_directories=", *self._settings]
        self._run("pg_ctl", "start", "-l", "log", "-o", " ".join(f"-c {each}" for each in settings))

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "-D", "data"]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def pooler(server):
    """PgBouncer in transaction mode, with one session that all clients share. It gives its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (server._folder / "users").write_text(f'"owner" "{PASSWORD}"')
    (server._folder / "pooler.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={server._port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = plain\nauth_file = users\npool_mode = transaction\n"
        "default_pool_size = 1\n"
    )
    command = [PGBOUNCER, "pooler.ini"]
    with subprocess.Popen(command, cwd=server._folder, user=server._user, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if "process up" in line)
            yield server.url.replace(str(server._port), str(port))
        finally:
            process.kill()
