"""Start a Ray on this machine that talks to loopback only, or join a cluster; and leave no process behind."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import urllib.parse
from collections.abc import Iterator
from typing import Any

import psutil

from gst_cli.base.errors import InputError, require

_PATIENCE_SECONDS = 5
# A Process knows when it began, so it never kills a later one that has been given its id.
_WATCHDOG = """
import contextlib, psutil, sys
processes = [process for process in psutil.process_iter() if str(process.pid) in sys.argv[1:]]
sys.stdin.read()
for process in processes:
    with contextlib.suppress(psutil.Error):
        process.kill()
"""


def import_ray(*, local: bool) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if local:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # which, on any system, makes loopback its address
    ray = require("ray", "Ray")
    node = require("ray._private.node", "Ray", "ray").Node
    # The dashboard's process asks cloud metadata addresses about the host, even with the dashboard and statistics off.
    if not hasattr(node, "start_api_server"):
        raise InputError(f"Ray {ray.__version__} cannot be kept from starting its dashboard; install ray==2.61.0")
    node.start_api_server = lambda *_, **__: None
    return ray


@contextlib.contextmanager
def _handlers_kept() -> Iterator[None]:
    """Ray would make SIGTERM exit at once, without a checkpoint."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def _watched(processes: set[psutil.Process]) -> Iterator[None]:
    """Ray's agents outlive a driver that is killed. So another process waits for a pipe to close, and ends them."""
    command = [sys.executable, "-P", "-c", _WATCHDOG, *(str(process.pid) for process in processes)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **pipes):
        yield


def require_reachable(address: str | None) -> None:
    """Ray itself would try for many minutes, deaf to Ctrl-C."""
    if address in (None, "local", "auto"):
        return
    try:
        place = urllib.parse.urlsplit(f"//{str(address).rpartition('://')[2]}")
        if not (place.hostname and place.port):
            raise ValueError("it must be HOST:PORT, or auto")
        socket.create_connection((place.hostname, place.port), _PATIENCE_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray can be reached at {address}: {error}") from error


@contextlib.contextmanager
def connect(address: str | None, **options: Any) -> Iterator[Any]:
    """Gives the `ray` module. `options` are for `ray.init`."""
    require_reachable(address)
    local = address in (None, "local")
    ray, others = import_ray(local=local), _descendants()
    defaults = {"logging_level": logging.ERROR} | ({"include_dashboard": False} if local else {})
    with _handlers_kept():
        try:
            ray.init(address or "local", **defaults | options)
        except (ConnectionError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"Ray cannot be started or joined: {' '.join(str(error).split())}") from error
    with _watched(_descendants() - others):
        try:
            yield ray
        finally:
            with _handlers_kept():
                ray.shutdown()


def placement(ray: Any, number: int) -> dict[str, Any]:
    """Options that deal actors out to the live nodes that offer cores. Ray's own SPREAD may put them all on one node.

    An actor reserves no core, so that any number can start on any cluster. It does reserve one byte, since Ray sends an
    actor that asks for nothing to a random node. The affinity is soft, so that a node's death does not strand it.
    """
    alive = [node for node in ray.nodes() if node["Alive"]]
    nodes = sorted(node["NodeID"] for node in [node for node in alive if node["Resources"].get("CPU")] or alive)
    turn = os.getpid() + number  # so that the runs of a sweep begin at different nodes
    affinity = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(nodes[turn % len(nodes)], soft=True)
    return {"num_cpus": 0, "memory": 1, "scheduling_strategy": affinity}


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))
