import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from gst_cli.base import machine
from gst_cli.runs import plot
from gst_cli.tasks.images import download
from gst_cli.training.experiment import Experiment

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip each test that begins a run or starts Python")


def pytest_runtest_setup(item):
    if item.config.getoption("--quick") and item.get_closest_marker("slow"):
        pytest.skip("it is slow")


@pytest.fixture(autouse=True, scope="session")
def _quick(request):
    """A test is skipped where it begins to be slow, so that few need the mark."""
    launch = subprocess.Popen.__init__

    def launch_unless_python(process, command, *more, **options):
        if any(str(word).startswith(str(Path(sys.executable).parent)) for word in command):
            pytest.skip("it starts Python")
        launch(process, command, *more, **options)

    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--quick"):
            patch.setattr(Experiment, "__init__", lambda *_: pytest.skip("it begins a run"))
            patch.setattr(subprocess.Popen, "__init__", launch_unless_python)
        yield


@pytest.fixture(autouse=True, scope="session")
def _no_waiting_for_the_disk():
    """Only a power cut could tell the difference. The tests of the real command wait."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # which also refuses a closed file
        yield


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    """A run's plot takes a third of a small run's time. The tests of the real command draw it."""
    monkeypatch.setattr(plot, "draw", lambda rows, *_: b"a plot of %d rows" % len(rows))


@pytest.fixture(autouse=True)
def _one_thread_and_a_seed():
    machine.use_threads(1)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_download(monkeypatch):
    monkeypatch.setattr(download, "URL", "file:///no/such/archive")
