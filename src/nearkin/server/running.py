"""Listening on a port until a signal comes."""

import ipaddress
import logging
import os
import secrets
import signal
import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn

from nearkin.errors import NearkinError, file_errors
from nearkin.gallery import Gallery
from nearkin.server.app import create_app
from nearkin.server.guard import Keys

log = logging.getLogger(__name__)


def serve(
    gallery: Gallery,
    host: str,
    port: int,
    cert: Path | None,
    key: Path | None,
    started: Callable[[str, str | None], None],
) -> None:
    """`started` gets the URL, and the key if that had to be made up. Call this from the main thread."""
    if (cert is None) != (key is None):
        raise NearkinError("TLS needs both --cert and --key.")
    given = os.environ.get("NEARKIN_API_KEY")
    keys = Keys(given or secrets.token_urlsafe(24), os.environ.get("NEARKIN_GATE_KEY") or None)
    # An access log would keep the names of identities beyond their erasure.
    config = uvicorn.Config(
        create_app(gallery, keys), ssl_certfile=cert, ssl_keyfile=key, access_log=False, log_level="warning", ws="none"
    )
    with file_errors(f"use {cert} and {key} as a certificate and its key"):
        config.load()
    with file_errors(f"listen on {host}, port {port}"):
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=config.backlog)
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms
        if not cert and not ipaddress.ip_address(address[0]).is_loopback:
            log.warning(
                "Without --cert and --key, keys and items cross the network in the clear, and browsers allow no camera."
            )
        gallery.warm_up()
        if gallery.default_rates()[0] is None and gallery.model.threshold is None:
            log.warning("The model has no default threshold, so it can search but not decide. Run `nearkin calibrate`.")
        server = uvicorn.Server(config)
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises it again at its end, which would be fatal
            signal.signal(number, server.handle_exit)
        shown = f"[{host}]" if ":" in host else host
        started(f"{'https' if cert else 'http'}://{shown}:{listener.getsockname()[1]}", None if given else keys.full)
        server.run([listener])
