"""A throwaway PostgreSQL server on the loopback interface, for tests and benchmarks."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "s3cret-word"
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
