import signal
import subprocess
import sys

import pytest

# The child as a sweep starts it, around a command that does nothing but wait.
CHILD = """
import runpy, signal, sys, time
from gst_cli import cli

def main(command):
    if {handles}:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    print("ready", flush=True)
    while True:
        time.sleep({seconds})

cli.main = main
{system}
runpy.run_module("gst_cli.cli.child", run_name="__main__")
"""
AS_WINDOWS = "import os; del signal.pthread_kill; os.kill = lambda _, number: os._exit(number)"


@pytest.mark.parametrize(
    ("system", "seconds", "handles", "status"),
    [
        pytest.param("", 600, True, 7, id="wakes the main thread"),
        pytest.param(AS_WINDOWS, 0.01, True, 7, id="runs the handler where os.kill would not"),
        pytest.param(AS_WINDOWS, 0.01, False, -signal.SIGTERM, id="is not lost before there is a handler"),
    ],
)
def test_closing_the_childs_input(system, seconds, handles, status):
    code = CHILD.format(system=system, seconds=seconds, handles=handles)
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"ready\n"
            child.stdin.close()
            assert child.wait(timeout=30) == status
        finally:
            child.kill()
