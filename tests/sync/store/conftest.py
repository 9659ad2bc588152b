import pytest

from gst_cli.base.bucket import Bucket
from gst_cli.sync.store import parts


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    """So that tensors span parts, and versions have several objects."""
    monkeypatch.setattr(parts, "PART_BYTES", 2048)
    monkeypatch.setattr(parts, "MAX_PARTS_PER_OBJECT", 2)


@pytest.fixture
def reads(monkeypatch):
    """The kinds and versions of the weights' objects that have been read."""
    seen, read = set(), Bucket.read

    def noting(bucket, name, limit):
        if ".anchor." in name or ".patch." in name:
            seen.add((name.split(".")[1], int(name.removeprefix("objects/")[:12])))
        return read(bucket, name, limit)

    monkeypatch.setattr(Bucket, "read", noting)
    return seen
