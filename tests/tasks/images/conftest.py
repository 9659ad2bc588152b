import http.server
import threading

import pytest

from gst_cli.tasks.images import download


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        body = self.server.body
        self.server.released.wait(self.server.delay_seconds)
        if self.server.released.is_set():
            return
        if body is None:
            self.send_error(404)
        else:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Stands in for the real address in every test, so that none can reach out or touch the real cache."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as local:
        local.body, local.requests, local.delay_seconds, local.released = None, 0, 0, threading.Event()
        monkeypatch.setattr(download, "URL", f"http://127.0.0.1:{local.server_port}/cifar-10-binary.tar.gz")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=local.serve_forever, args=(0.002,))
        thread.start()
        yield local
        local.released.set()
        local.shutdown()
        thread.join()
