import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from gst_cli.tasks.images import download
from gst_cli.tasks.images.data import ImageData
from tasks.images.samples import archive, batches, refusal, write


@pytest.fixture(autouse=True)
def cache(server, monkeypatch, tmp_path):
    server.body = archive(batches())
    monkeypatch.setattr(download, "SHA256", hashlib.sha256(server.body).hexdigest())
    return tmp_path / "cache/gst-run"


def kept(cache):
    return {path.name: path.read_bytes() for path in cache.iterdir() if path.suffix != ".lock"}


def test_parallel_and_later_jobs_share_one_download(server, cache):
    server.delay_seconds = 0.1
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: ImageData("cifar10", None).training_size, range(5))) == [10] * 5
    assert server.requests == 1
    assert kept(cache) == {"cifar-10-binary.tar.gz": server.body}


def test_a_damaged_copy_is_replaced(server, cache):
    write(cache, {"cifar-10-binary.tar.gz": bytes(len(server.body))})
    ImageData("cifar10", None)
    assert kept(cache) == {"cifar-10-binary.tar.gz": server.body}


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda body: None, "404"),
        (lambda body: body[:-1], "SHA256"),
        (lambda body: body + b"!", "SHA256"),
        (lambda body: body[::-1], "SHA256"),
    ],
)
def test_a_bad_download_leaves_nothing_and_says_what_to_give(server, cache, change, problem):
    server.body = change(server.body)
    message = refusal(ImageData, "cifar10", None)
    assert problem in message
    assert "env.data_dir" in message
    assert kept(cache) == {}


def test_a_silent_server_times_out(server, monkeypatch):
    server.delay_seconds = 5
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.05)
    assert "timed out" in refusal(ImageData, "cifar10", None)


def test_an_unusable_cache_says_what_to_give(tmp_path):
    (tmp_path / "cache").touch()
    assert "env.data_dir" in refusal(ImageData, "cifar10", None)


def test_the_cache_defaults_to_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert download.cached_archive() == tmp_path / ".cache/gst-run/cifar-10-binary.tar.gz"
