"""Against a real S3 server on loopback."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch

import s3_server
from gst_cli.base.bucket import Bucket
from gst_cli.base.errors import InputError
from gst_cli.cli import publish, pull
from gst_cli.sync import DamagedStoreError, Publisher, StoreBusyError, StoreUnavailableError, Subscriber
from s3_server import BUCKET, options
from stores import bits, blank, rounded, walk

pytestmark = pytest.mark.skipif(not s3_server.BINARY, reason=s3_server.MISSING)
STATES = walk(6)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server.running(tmp_path_factory.mktemp("s3")) as running:
        yield running


def ends(name, port, **patience):
    return [end(f"s3://{BUCKET}/{name}", storage_options=options(port), **patience) for end in (Publisher, Subscriber)]


def test_leftovers_beyond_the_first_thousand_of_a_listing_are_removed(server):
    client, folder = server.client(), f"{BUCKET}/many/gst-store/objects"
    mine = {f"{folder}/000000000001-mine-{number}": b"" for number in range(1001)}  # listed before version 2
    client.pipe(mine | {f"{folder}/000000000007-0123abcd.patch.0": b"of a store whose index is lost"}, batch_size=8)
    publisher, subscriber = ends("many", server.port)
    with publisher:
        assert [publisher.publish(STATES[n], anchor=True) for n in (1, 2, 3)] == [8, 9, 10]
    names = set(client.ls(folder))
    assert names >= mine.keys()
    assert {int(name.rpartition("/")[2][:12]) for name in names - mine.keys()} == {9, 10}
    assert bits(subscriber.read()) == bits(rounded(STATES[3]))


def test_both_ends_outlast_throttling(server):
    turns = itertools.cycle([False, False, True, False, True, True])
    with s3_server.Relay(server.port, lambda: next(turns)) as relay:
        publisher, subscriber = ends("throttled", relay.port)
        with publisher:
            for version in (1, 2, 3):
                assert publisher.publish(STATES[version]) == version
                assert bits(subscriber.read()) == bits(rounded(STATES[version]))
    assert relay.refused > 20


def test_both_ends_outlast_a_restart_of_the_server(server):
    (publisher, subscriber), (_, impatient) = (
        ends("restart", server.port, retry_seconds=120),
        ends("restart", server.port, retry_seconds=0),
    )
    with publisher:
        publisher.publish(STATES[1])
        subscriber.pull(worker := blank(STATES[0]))
        server.kill()
        restart = threading.Timer(0.3, server.start)
        try:
            with pytest.raises(StoreUnavailableError, match="restart does not answer"):
                impatient.pull(worker)
            assert bits(worker) == bits(rounded(STATES[1]))
        finally:
            restart.start()
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(subscriber.wait, 120)
            assert (publisher.publish(STATES[2]), waiting.result()) == (2, True)
        restart.join()
    assert (subscriber.pull(worker), bits(worker)) == (2, bits(rounded(STATES[2])))


def test_one_of_many_racers_creates_an_object(server):
    bucket = Bucket(f"s3://{BUCKET}/race", options(server.port))
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda racer: bucket.create("lease", b"%d" % racer), range(6))) == 1


def test_rival_is_refused_and_an_emptied_object_is_healed_by_the_next_publisher(server):
    (first, subscriber), (second, _), client = ends("rival", server.port), ends("rival", server.port), server.client()
    with first:
        first.publish(STATES[1])
        with pytest.raises(StoreBusyError):
            second.publish(STATES[2])
    client.pipe(client.glob(f"{BUCKET}/rival/gst-store/objects/*.anchor.1")[0], b"")
    with pytest.raises(DamagedStoreError, match="anchor of version 1 is damaged"):
        subscriber.read()
    with second:
        second.publish(STATES[2])
    assert bits(subscriber.read()) == bits(rounded(STATES[2]))


def test_commands_take_their_credentials_from_the_environment(server, tmp_path, monkeypatch):
    for name, value in s3_server.environment(server.port).items():
        monkeypatch.setenv(name, value)
    weights = {"body": STATES[1]["body"].bfloat16()}
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    publish.main([f"path={tmp_path}", f"store=s3://{BUCKET}/folder"])
    pull.main([f"path={tmp_path}/copy", f"store=s3://{BUCKET}/folder"])
    assert bits(safetensors.torch.load_file(tmp_path / "copy" / "model.safetensors")) == bits(weights)
    with pytest.raises(InputError, match="there is no bucket misspelt"):
        publish.main([f"path={tmp_path}", "store=s3://misspelt/folder"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(InputError, match=r"cannot be used: .*signature") as refusal:
        pull.main([f"path={tmp_path}/other", f"store=s3://{BUCKET}/folder"])
    assert "wrong-secret" not in str(refusal.value)
    assert not (tmp_path / "other").exists()
