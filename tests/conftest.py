import pytest
import torch
from hypothesis import settings

from gst_cli.base import machine
from gst_cli.tasks.images import download

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _one_thread_and_a_seed():
    machine.use_threads(1)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_download(monkeypatch):
    monkeypatch.setattr(download, "URL", "file:///no/such/archive")
