"""Damage, crashes, restarts and rivals."""

import contextlib
import itertools
import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gst_cli.base.bucket import Bucket
from gst_cli.base.errors import InputError
from gst_cli.sync import DamagedStoreError, Publisher, StoreBusyError, Subscriber
from gst_cli.sync.store import lease, writer
from harness import TESTS, damage
from stores import anchors, bits, blank, files_below, objects, rounded, walk

STATES = walk(70)


def published(store, versions, **options):
    publisher = Publisher(store, **options)
    for version in range(1, versions + 1):
        publisher.publish(STATES[version])
    return publisher


def holds(store, worker, version, state=None):
    return Subscriber(store).pull(worker) == version and bits(worker) == bits(rounded(state or STATES[version]))


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_damage_to_any_object_changes_no_weights_and_the_next_version_heals_it(tmp_path_factory, monkeypatch, data):
    store = tmp_path_factory.mktemp("store")
    tags = map("{:08x}".format, itertools.count())  # not random, so that an example repeats
    monkeypatch.setattr(writer.secrets, "token_hex", lambda _: next(tags))
    publisher = published(store, 3)
    victim = data.draw(st.sampled_from([store / "gst-store" / "index", *objects(store)]))
    victim.unlink() if data.draw(st.booleans()) else victim.write_bytes(damage(victim.read_bytes(), data.draw))
    with pytest.raises(DamagedStoreError if victim.exists() or victim.name != "index" else InputError):
        Subscriber(store).pull(worker := rounded(STATES[0]))
    assert bits(worker) == bits(rounded(STATES[0]))
    if data.draw(st.booleans()):
        publisher.close()
    assert publisher.publish(STATES[4]) == 4
    assert holds(store, worker, 4)


def test_whole_object_in_the_wrong_place_is_refused(tmp_path):
    published(tmp_path / "ours", 2)
    with Publisher(tmp_path / "theirs") as other:
        other.publish(STATES[1])
        other.publish(STATES[5])
    objects(tmp_path / "theirs", "*patch.1")[0].replace(objects(tmp_path / "ours", "*patch.1")[0])
    with pytest.raises(DamagedStoreError, match="digest of version 2"):
        Subscriber(tmp_path / "ours").pull(worker := rounded(STATES[1]))
    assert bits(worker) == bits(rounded(STATES[1]))


@pytest.mark.parametrize(("lost", "start"), [("*3-*.anchor.1", 0), ("*3-*.patch.1", 2)])
def test_reader_goes_round_damage_where_it_can(tmp_path, lost, start):
    publisher = published(tmp_path, 2)
    publisher.publish(STATES[3], anchor=True)
    objects(tmp_path, lost)[0].unlink()
    assert holds(tmp_path, rounded(STATES[start]), 3)


def test_restarted_publisher_goes_round_a_damaged_anchor_and_replaces_it(tmp_path, reads):
    with published(tmp_path, 2) as publisher:
        publisher.publish(STATES[3], anchor=True)
    objects(tmp_path, "*3-*.anchor.1")[0].write_bytes(b"")
    assert (Publisher(tmp_path).publish(STATES[4]), anchors(tmp_path)) == (4, [3, 4])
    reads.clear()
    assert holds(tmp_path, rounded(STATES[3]), 4)
    assert reads == {("patch", 4)}


def test_publisher_that_dies_at_any_write_leaves_a_whole_version_and_is_carried_on(tmp_path, monkeypatch):
    write = Bucket.write

    def failing(bucket, name, data, mode="replace"):
        nonlocal left
        if not name.startswith("control") and (left := left - 1) < 0:
            write(bucket, name, data[: len(data) // 2], mode) if mode == "new" else None
            raise OSError("no more")
        write(bucket, name, data, mode)

    seen = []
    for writes in range(8):  # two of a patch, the index, two of an anchor, the manifest, and the index again
        store, left = tmp_path / str(writes), writes
        publisher = published(store, 2)
        with monkeypatch.context() as patch, contextlib.suppress(OSError), publisher:
            patch.setattr(Bucket, "write", failing)
            publisher.publish(STATES[3], anchor=True)
        seen.append(version := Subscriber(store).newest())
        assert holds(store, worker := blank(STATES[0]), version)
        assert Publisher(store).publish(STATES[9]) == version + 1
        assert holds(store, worker, version + 1, STATES[9])
        assert len(objects(store, "*.patch.0")) == version
    assert seen == [2, 2, 2, 3, 3, 3, 3, 3]


def test_chain_does_not_grow_while_every_anchor_fails(tmp_path, monkeypatch):
    states, publisher, write = walk(12, rate=1.0), Publisher(tmp_path), Bucket.write

    def no_anchors(bucket, name, *rest):
        if ".anchor." in name:
            raise OSError("no more")
        write(bucket, name, *rest)

    publisher.publish(states[0])
    with monkeypatch.context() as patch:
        patch.setattr(Bucket, "write", no_anchors)
        for state in states[1:-1]:
            with contextlib.suppress(OSError):
                publisher.publish(state)
    assert (last := Subscriber(tmp_path).newest()) <= 3
    assert (publisher.publish(states[-1]), anchors(tmp_path)) == (last + 1, [1, last + 1])
    assert holds(tmp_path, blank(states[0]), last + 1, states[-1])


def test_restarted_publisher_sends_a_patch(tmp_path, reads):
    published(tmp_path, 3).close()
    assert Publisher(tmp_path).publish(STATES[4]) == 4
    reads.clear()
    assert holds(tmp_path, rounded(STATES[3]), 4)
    assert (reads, anchors(tmp_path)) == ({("patch", 4)}, [1])


@pytest.mark.parametrize(("rate", "multiple"), [(3e-5, 4.6), (1.0, 5.4)])
def test_store_stays_small_and_only_its_own_objects_are_removed(tmp_path, rate, multiple):
    names = ("notes.txt", "gst-store/notes", "gst-store/objects/000000000001-notes.patch.0", "gst-store/control/lease")
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text("mine")
    with Publisher(tmp_path) as publisher:
        for state in walk(50, rate=rate):
            publisher.publish(state)
            assert sum(map(len, files_below(tmp_path).values())) < multiple * 6008
    assert anchors(tmp_path)[0] > 10
    assert [(tmp_path / name).read_text() for name in names] == ["mine"] * 4


def test_reader_whose_objects_are_removed_under_it_starts_again(tmp_path, monkeypatch):
    publisher, read, later = published(tmp_path, 2), Bucket.read, [4, 3]

    def overtaken(bucket, name, limit):
        while name.endswith("anchor.1") and later:
            publisher.publish(STATES[later.pop()], anchor=True)
        return read(bucket, name, limit)

    monkeypatch.setattr(Bucket, "read", overtaken)
    assert holds(tmp_path, blank(STATES[0]), 4)
    assert anchors(tmp_path) == [3, 4]
    publisher.close()


def test_second_publisher_is_refused_until_the_first_is_gone(tmp_path):
    first, second = published(tmp_path, 1), Publisher(tmp_path)
    with pytest.raises(StoreBusyError, match="another publisher, process"):
        second.publish(STATES[5])
    assert first.publish(STATES[2]) == 2
    del first
    assert second.publish(STATES[3]) == 3


def test_publisher_on_another_machine_is_refused_while_it_renews_its_lease(tmp_path, monkeypatch):
    first, machines = published(tmp_path, 1, lease_seconds=3), iter(range(10**6))
    monkeypatch.setattr(lease, "_machine", lambda: str(next(machines)))
    with pytest.raises(StoreBusyError):
        Publisher(tmp_path).publish(STATES[5])
    assert first.publish(STATES[2]) == 2


def test_silent_publisher_is_replaced_and_can_add_nothing_when_it_wakes(tmp_path, monkeypatch):
    with monkeypatch.context() as asleep:
        asleep.setattr(lease.Lease, "_keep", lambda _: None)
        asleep.setattr(lease, "_machine", lambda: "elsewhere")
        first = published(tmp_path, 1, lease_seconds=0.1)
    second = Publisher(tmp_path)
    assert second.publish(STATES[2]) == 2
    for _ in range(2):
        with pytest.raises(StoreBusyError):
            first.publish(STATES[9])
    assert holds(tmp_path, blank(STATES[0]), 2)


def test_users_own_file_in_the_place_of_the_index_is_kept(tmp_path):
    (tmp_path / "gst-store").mkdir()
    (tmp_path / "gst-store" / "index").write_text("mine")
    with pytest.raises(InputError, match="gst-run did not write it"):
        Publisher(tmp_path).publish(STATES[1])
    assert files_below(tmp_path) == {"gst-store/index": b"mine"}


def test_short_soak_with_real_kills():
    sizes = "--subscribers=3", "--versions=60", "--kills=25", "--damages=4"
    result = json.loads(subprocess.check_output([sys.executable, TESTS.parent / "scripts" / "soak_store.py", *sizes]))
    assert result["versions_held"] == [60] * 3
    assert min(result["kills"].values()) > 5
    assert 2 < result["peak_over_model"] < 7
