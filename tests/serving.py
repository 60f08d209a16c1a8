"""The service on a free port of the loopback interface."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
import uvicorn

from nearkin.server import Keys, create_app

FULL, GATE = "full-key", "gate-key"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@contextmanager
def served(gallery):
    """In a thread. It gives a client that has the full key."""
    server = uvicorn.Server(uvicorn.Config(create_app(gallery, Keys(FULL, GATE)), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx.Client(base_url=url, headers=bearer(FULL), trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def command(path, *options, key=None):
    """`nearkin serve` in a process. It gives that, the URL and the key."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NEARKIN")}
    arguments = [sys.executable, "-m", "nearkin", "serve", path, "--port", "0", *options]
    environment |= {"NEARKIN_API_KEY": key} if key else {}
    with subprocess.Popen(
        arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield process, process.stdout.readline().split()[-1], key or process.stdout.readline().split()[-1]
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
