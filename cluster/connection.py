"""Starting an embedded Ray that keeps to this machine, or joining a cluster."""

import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from unittest import mock

from actstore.errors import ActstoreError
from actstore.work import cores
from cluster.executor import RayExecutor

_LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite the name, this binds to loopback on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # other users of the machine can reach loopback
}


def connect(
    address: str | None = None, *, cpus: int | None = None, gpus: int | None = None, lazy: bool = False
) -> RayExecutor:
    """An executor on an embedded Ray, or on the cluster at `address` ("auto" or "host:6379").

    An embedded Ray stops when the executor is shut down; `cpus` and `gpus` limit it. With `lazy`, Ray
    starts with the first task, so that a run with a mistake or with nothing to do never waits for it.
    """
    if address is not None and (cpus or gpus is not None):
        raise ActstoreError(
            "A cluster has its own CPUs and GPUs. Give cpus and gpus only without an address."
        )
    session = _embedded(cpus or cores(), gpus) if address is None else _joined(address)
    executor = RayExecutor(session, is_remote=address is not None)
    if not lazy:
        executor.start()
    return executor


@contextmanager
def _embedded(cpus: int, gpus: int | None) -> Iterator[None]:
    # With a token in the environment, Ray writes none to the user's home.
    with _environment(_LOOPBACK_ONLY | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
        from ray._private import node, ray_constants

        # Ray's API server asks cloud metadata addresses about the machine, whatever the settings, and we
        # use none of it. Should a later Ray rename either name, this fails rather than reach out.
        with (
            mock.patch.object(node.Node, "start_api_server"),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            _session("local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False),
        ):
            yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    host, _, port = address.rpartition(":")
    if address != "auto" and ("://" in address or not (host and port.isdigit())):
        raise ActstoreError(
            "An address is HOST:PORT of the head node, or 'auto'. Run actstore on a node of the cluster."
        )
    with ExitStack() as stack:
        try:
            if host:  # Ray would try for minutes
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            stack.enter_context(_session(address))
        except (OSError, ValueError, RuntimeError, import_module("ray.exceptions").RayError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise ActstoreError(
                f"Cannot join the Ray cluster at {address!r}: {reason}. Check that its head is up, that this "
                "machine is one of its nodes, and that RAY_AUTH_MODE and RAY_AUTH_TOKEN are as "
                "they are there."
            ) from None
        yield


@contextmanager
def _session(address: str, **options: Any) -> Iterator[None]:
    import ray

    if ray.is_initialized():
        raise ActstoreError("This process is connected to Ray already. Shut that connection down first.")
    # Ray reads its authentication settings once, and an earlier session may have had others.
    core: Any = ray._raylet
    core.Config.initialize("")
    core.AuthenticationTokenLoader.instance().reset_cache()
    try:
        on_terminate = signal.getsignal(signal.SIGTERM)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        if callable(on_terminate) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray has put its own handler there
        yield
    finally:
        ray.shutdown()


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)
