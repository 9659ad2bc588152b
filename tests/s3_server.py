"""MinIO on loopback, and a relay that throttles it. The benchmarks use the server too."""

import asyncio
import contextlib
import http.client
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

BINARY = shutil.which("minio") or shutil.which("minio", path=Path(sys.prefix, "minio", "bin"))
MISSING = "needs MinIO: micromamba create -p .venv/minio -c conda-forge minio-server"
KEY, SECRET, BUCKET = "dummy-key", "dummy-secret", "weights"
_SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def options(port):
    """For `storage_options`."""
    endpoint = f"http://127.0.0.1:{port}"
    return {"key": KEY, "secret": SECRET, "endpoint_url": endpoint, "client_kwargs": {"region_name": "us-east-1"}}


def environment(port):
    """For a command."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Server:
    def __init__(self, folder):
        self.folder, self.port = Path(folder), free_port()
        self.process = None

    def start(self):
        settings = {
            "HOME": str(self.folder),
            "PATH": os.defpath,
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",  # these two would call its makers
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CI_CD": "on",  # allows a folder on the system's disk, and reserves little memory
            "MINIO_SCANNER_SPEED": "slowest",
        }
        command = [BINARY, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", self.folder / "data"]
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, env=settings, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while not self._is_ready():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def _is_ready(self):
        with (
            contextlib.suppress(OSError),
            contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as link,
        ):
            link.request("GET", "/minio/health/cluster")
            return link.getresponse().status == 200
        return False

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def client(self):
        import s3fs

        return s3fs.S3FileSystem(**options(self.port), skip_instance_cache=True, use_listings_cache=False)


@contextlib.contextmanager
def running(folder):
    server = Server(folder)
    try:
        server.start()
        server.client().mkdir(BUCKET)
        yield server
    finally:
        server.kill()


class Relay:
    """Answers a request with S3's SlowDown if `refuses()` is true, and passes it on otherwise."""

    def __init__(self, server_port, refuses):
        self.refused = 0
        self._server_port, self._refuses = server_port, refuses
        self._started = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(),), daemon=True)

    def __enter__(self):
        self._thread.start()
        self._started.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        listener = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.port = listener.sockets[0].getsockname()[1]
        self._started.set()
        await self._stop.wait()
        listener.close()

    async def _connect(self, from_client, to_client):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(to_client):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
            await asyncio.gather(self._carry(from_client, to_server, to_client), self._carry(from_server, to_client))

    async def _carry(self, source, sink, client=None):
        with contextlib.closing(sink):
            while data := await source.read(1 << 18):
                if client and data.startswith((b"GET /", b"PUT /", b"POST /", b"HEAD /")) and self._refuses():
                    self.refused += 1
                    head = b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(
                        _SLOW_DOWN
                    )
                    client.write(head + _SLOW_DOWN)
                    return await client.drain()
                sink.write(data)
                await sink.drain()
        return None
