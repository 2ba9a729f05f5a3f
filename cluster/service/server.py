"""Running the service."""

import logging
import os
import socket
from collections.abc import Sequence
from pathlib import Path

import uvicorn

from actstore.errors import InputError
from actstore.store.folder import Location
from actstore.store.store import Store
from cluster.connection import connect
from cluster.service.app import make_app
from cluster.service.guard import is_loopback
from cluster.service.jobs import Jobs
from cluster.service.results import Results
from probes.cache import cache_folder

log = logging.getLogger("actstore")

SHORTEST_TOKEN = 16
_MOST_CONNECTIONS = 512


def serve(
    store: Location,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    names: Sequence[str] = (),
    results: Location | None = None,
    jobs: int | None = None,
    address: str | None = None,
) -> None:
    """Serve a store until interrupted. The token, if any, is ACTSTORE_TOKEN. See docs/service.md."""
    opened, token = Store(store), os.environ.get("ACTSTORE_TOKEN", "")
    is_exposed = not is_loopback(host) or names  # a name means that a proxy brings others in
    if (token or is_exposed) and not (len(token) >= SHORTEST_TOKEN and token.isascii()):
        raise InputError(
            f"Set ACTSTORE_TOKEN to a secret of at least {SHORTEST_TOKEN} ASCII characters, such as the "
            "output "
            "of `openssl rand -hex 16`. The service needs one wherever other machines can reach it."
        )
    known = {name.lower() for name in [*names, *([host, socket.gethostname()] if is_exposed else [])]}
    kept = Results(Path(results).expanduser().resolve() if results else cache_folder() / "results")
    with _listening(host, port) as listener, connect(address) as executor:
        app = make_app(opened, Jobs(opened, executor, kept, jobs), kept, token, known)
        settings = uvicorn.Config(
            app,
            log_level="warning",
            proxy_headers=False,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=2,
        )
        where = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {opened.folder} at {where}", flush=True)
        try:
            uvicorn.Server(settings).run([listener])
        except KeyboardInterrupt:  # the usual way to stop it
            executor.shutdown(cancel_futures=True)


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another with --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
