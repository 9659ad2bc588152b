"""A job's own process: `gst-run`, but it saves and stops once its standard input closes, as when its parent dies."""

import os
import signal
import threading

from gst_cli import cli


def _stop_when_told() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_when_told, daemon=True).start()
    cli.main()
