"""The layout of docs/store-format.md, and what `command=inspect` says of it."""

import json
import shutil
import zlib

import numpy as np
import pytest
import torch
import xxhash

from gst_cli.base.bucket import Bucket
from gst_cli.base.errors import InputError
from gst_cli.cli import inspect
from gst_cli.sync import DamagedStoreError, Publisher, Subscriber, encode_patch
from gst_cli.sync.describing import describe
from gst_cli.sync.store import mirror
from harness import TESTS
from stores import anchors, bits, files_below, index, objects

FIXTURE = TESTS / "fixtures" / "store-v1"


def fixture_state(version):
    """The fixture has versions 1 to 4, with anchors at 1 and 3, in parts of 2,048 bytes and objects of two parts."""
    words = 0x3C00 + np.arange(3000) * 7 % 512 + np.arange(3000) % 97 * version // 96
    values = torch.from_numpy(words.astype(np.int16)).view(torch.bfloat16)
    embedding = values[:1000].view(10, 100)
    return {"embed": embedding, "body": values[1000:], "head": embedding, "n": torch.tensor(version)}


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "store")


def rewrite(store, *, format_version=1, manifest=None, **changes):
    """Well-formed objects with other contents."""
    listed = index(store) | changes
    if manifest:
        path = objects(store, "*.manifest")[-1]
        path.write_bytes(zlib.compress(json.dumps(json.loads(zlib.decompress(path.read_bytes())) | manifest).encode()))
        listed["manifest"][2] = xxhash.xxh3_128_hexdigest(path.read_bytes())
    body = zlib.compress(json.dumps(listed).encode())
    head = f"gst-store {format_version} {xxhash.xxh3_128_hexdigest(body)}\n"
    (store / "gst-store" / "index").write_bytes(head.encode() + body)


def test_store_of_format_1_opens_and_can_be_carried_on(store, tmp_path, reads):
    subscriber = Subscriber(store)
    assert (bits(subscriber.read()), subscriber.description) == (bits(fixture_state(4)), b"version 4")
    reads.clear()
    assert Subscriber(store).pull(worker := fixture_state(2)) == 4
    assert (bits(worker), reads) == (bits(fixture_state(4)), {("patch", 3), ("patch", 4)})
    mirror.pull(Bucket(store), tmp_path / "model")
    assert (tmp_path / "model" / "config.json").read_text() == "{}"
    assert (Publisher(store).publish(fixture_state(5)), anchors(store)) == (5, [1, 3])
    assert bits(subscriber.read()) == bits(fixture_state(5))


def test_digest_and_anchor_are_as_documented(tmp_path):
    Publisher(tmp_path).publish(state := fixture_state(1))
    data = b"".join(bits(state)[name][2] for name in ("body", "embed", "n"))
    cut = [data[first : first + 2048] for first in range(0, len(data), 2048)]
    name = b'[[["body","bfloat16",[2000]],["embed","bfloat16",[10,100]],["n","int64",[]]],2048,2]'
    digest = xxhash.xxh3_128_hexdigest(name + b"".join(map(xxhash.xxh3_128_digest, cut)))
    assert index(tmp_path)["versions"][0]["digest"] == digest
    rest = b"".join(path.read_bytes() for path in objects(tmp_path, "*.anchor.*"))
    for part in cut:
        length = int.from_bytes(rest[:4], "little")
        message, rest = rest[4 : 4 + length], rest[4 + length :]
        assert (message[:6], message[-8 - len(part) : -8]) == (b"PULS\1\0", part)
    assert not rest


def test_later_format_is_refused_and_left_alone(store):
    rewrite(store, format_version=2)
    before = files_below(store)
    for attempt in (
        Subscriber(store).read,
        lambda: Publisher(store).publish(fixture_state(1)),
        lambda: describe(store),
    ):
        with pytest.raises(InputError, match=r"format version 2, .* upgrade"):
            attempt()
    assert files_below(store) == before


@pytest.mark.parametrize(
    "name",
    ["../out.json", "/out.json", "a/../../out.json", "..\\out.json", "C:out.json", ".json", "model.py", "a\n.json"],
)
def test_name_from_a_store_never_leads_outside_the_folder(store, tmp_path, name):
    name = f"{tmp_path}{name}" if name.startswith("/") else name
    nothing, shard = [0, xxhash.xxh3_128_hexdigest(b"")], name.replace(".json", ".safetensors")
    for change in ({"files": {name: nothing}}, {"files": {}, "shards": {shard: ["body", "embed", "n"]}}):
        rewrite(store, manifest=change)
        with pytest.raises(DamagedStoreError, match="not the name of a file"):
            mirror.pull(Bucket(store), tmp_path / "model")
    assert {name for name in files_below(tmp_path) if not name.startswith("store")} <= {"model/.gst-pull/lock"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"manifest": {"tensors": [["embed", "bfloat16", [1 << 40]]]}}, "where a store takes 1 to"),
        ({"manifest": {"tensors": [["embed", "bfloat16", [1 << 40] * 2]]}}, "cannot hold"),
        ({"manifest": {"tensors": [["embed", "qint8", [1]]]}}, "cannot hold"),
        ({"manifest": {"part_bytes": 1 << 40}}, "part_bytes"),
        ({"manifest": {"aliases": {"head": "absent"}}}, "names"),
        ({"manifest": {"files": {"config.json": [1 << 40, "0" * 32]}}}, "more than"),
        ({"versions": []}, "versions"),
        ({"versions": [{"number": 1, "tag": "../../..", "digest": "0" * 32, "anchor_bytes": 1}]}, "versions"),
        ({"description": "A" * (1 << 25)}, "index"),
    ],
)
def test_false_declaration_is_refused_before_any_allocation(store, change, message):
    rewrite(store, **change)
    with pytest.raises(DamagedStoreError, match=message):
        Subscriber(store).read()


@pytest.mark.parametrize(
    "url",
    ["memory://key:hunter2@a/b", "memory://key:hunter2/x@a/b", "memory://hunter2@a/b", "memory://a/b?sig=hunter2"],
)
def test_url_with_a_secret_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="no credentials") as refusal:
        Subscriber(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "message"), [("", "needs an address"), ("s4://a/b", "unknown protocol s4"), ("memory://a/*", r"no \*")]
)
def test_bad_address_is_named(url, message):
    with pytest.raises(InputError, match=message):
        Publisher(url)


def test_description_of_a_store(store, capsys):
    inspect.main([f"path={store}"])
    lines = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    assert lines["versions"] == "1 to 4, with anchors at 1, 3"
    assert lines["weights"] == "3 tensors, 6.0 kB; values: 3,000 bfloat16, 1 int64"
    assert (lines["tied"], lines["files"]) == ("head is embed", "config.json")
    size = sum(path.stat().st_size for path in objects(store, "*3-*.anchor.*") + objects(store, "*4-*.patch.*"))
    assert lines["a new subscriber reads"] == f"{size / 1e3:.1f} kB, the anchor of version 3 and 1 after it"


@pytest.mark.parametrize("encoding", ["entropy", "paper"])
def test_description_of_a_patch(tmp_path, encoding, capsys):
    old, new, path = fixture_state(1), fixture_state(9), tmp_path / "update"
    path.write_bytes(encode_patch(old, new, encoding))
    changed = sum(int((old[name] != new[name]).sum()) for name in ("embed", "body", "n"))
    inspect.main([f"path={path}"])
    assert f"changed: {changed:,} values, {changed / 3001:.2%}, in 3 tensors" in capsys.readouterr().out
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="update is damaged"):
        describe(path)


def test_other_things_have_no_description(tmp_path):
    assert [describe(path) for path in (tmp_path, tmp_path / "absent", __file__)] == [None] * 3
