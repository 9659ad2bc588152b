"""A job's own process: a resume that saves and stops once its standard input closes, as when its parent dies."""

import functools
import os
import signal
import threading

from gst_cli import cli
from gst_cli.cli import resume


def _stop_when_told(main_thread: int) -> None:
    os.read(0, 1)
    if hasattr(signal, "pthread_kill"):  # only the thread that gets a signal is woken from a system call
        signal.pthread_kill(main_thread, signal.SIGTERM)
    else:  # Windows, where os.kill would end the process without running its handler
        signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_when_told, args=(threading.get_ident(),), daemon=True).start()
    cli.main(functools.partial(resume.main, is_trusted=True))  # the sweep has matched its config to the user's words
