"""Run a command in a network namespace that has only loopback. Every test that starts Ray goes through this."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
PREFIX = ("unshare", *(["--map-root-user"] if os.getuid() else []), "--net", sys.executable, __file__)


def is_available():
    return bool(shutil.which("unshare")) and not subprocess.run([*PREFIX, "true"], capture_output=True).returncode


if __name__ == "__main__":
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    os.execvp(sys.argv[1], sys.argv[1:])
