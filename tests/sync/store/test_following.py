"""A subscriber follows a publisher."""

import gc
import subprocess
import sys
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gst_cli.base.errors import InputError
from gst_cli.sync import (
    EmptyStoreError,
    MissedPatchError,
    NonFiniteWeightsError,
    PatchError,
    Publisher,
    StalePatchError,
    Subscriber,
)
from gst_cli.sync.bits import DTYPES
from gst_cli.sync.store import manifest, tensors
from stores import anchors, bits, blank, index, objects, rounded, walk


@pytest.mark.parametrize("address", ["{}/a b=(é)", "file://{}", "memory:/{}"])
def test_live_weights_arrive_in_place_at_any_address(tmp_path, address):
    states, store = walk(5), address.format(tmp_path)
    live, worker = {name: tensor.clone() for name, tensor in states[0].items()}, blank(states[0])
    live["a_head"] = live["embed"]
    places = [tensor.data_ptr() for tensor in worker.values()]
    with Publisher(store) as publisher:
        subscriber = Subscriber(store)
        for version in range(1, 6):
            for name in live:
                live[name].copy_(states[version][name])
            assert publisher.publish(live, b"\xff%d" % version) == version
            assert bits(live) == bits(states[version])
            assert subscriber.pull(worker) == version
            assert (bits(worker), subscriber.description) == (bits(rounded(live)), b"\xff%d" % version)
    assert places == [tensor.data_ptr() for tensor in worker.values()]


@settings(max_examples=25)
@given(st.data())
def test_any_tensors_arrive_bit_for_bit(tmp_path_factory, data):
    kinds = st.tuples(st.sampled_from(sorted(manifest.DTYPE_CODES)), st.lists(st.integers(0, 12), max_size=3))
    specimens, store = [("int16", [700]), *data.draw(st.lists(kinds, max_size=5))], tmp_path_factory.mktemp("store")
    state = {str(n): torch.zeros(shape, dtype=DTYPES[dtype]) for n, (dtype, shape) in enumerate(specimens)}
    worker = {name: tensor.clone() for name, tensor in state.items()}
    with Publisher(store, None) as publisher:
        subscriber = Subscriber(store)
        for share in data.draw(st.lists(st.sampled_from([0, 0.01, 0.3, 1]), min_size=2, max_size=4)):
            for tensor in filter(torch.Tensor.numel, state.values()):
                raw = tensor.view(-1).view(torch.uint8)  # never all ones in an exponent, so always finite
                noise = (
                    torch.randint(2, raw.shape) if tensor.dtype == torch.bool else torch.randint(256, raw.shape) & 0xBF
                )
                raw.copy_(torch.where(torch.rand(raw.shape) < share, noise, raw))
            publisher.publish(state)
            if data.draw(st.booleans()):
                subscriber.pull(worker)
                assert bits(worker) == bits(state)
    assert bits(Subscriber(store).read()) == bits(state)


def test_reader_takes_the_cheapest_way(tmp_path, reads):
    states, publisher = walk(60), Publisher(tmp_path)
    while len(objects(tmp_path, "*.anchor.0")) < 2:
        publisher.publish(states[Subscriber(tmp_path).newest() + 1])
    second = anchors(tmp_path)[1]
    patches = [
        sum(path.stat().st_size for path in objects(tmp_path, f"{v:012}*.patch.*")) for v in range(2, second + 1)
    ]
    assert (
        sum(patches[:-1]) <= sum(path.stat().st_size for path in objects(tmp_path, f"{1:012}*.anchor.*")) < sum(patches)
    )
    publisher.publish(states[last := second + 1])
    from_anchor = {("anchor", second), ("patch", last)}
    for worker, wanted in [
        (blank(states[0]), from_anchor),
        (rounded(states[1]), from_anchor),
        (rounded(states[second - 2]), {("patch", version) for version in (second - 1, second, last)}),
        (rounded(states[last]), set()),
    ]:
        reads.clear()
        assert Subscriber(tmp_path).pull(worker) == last
        assert (reads, bits(worker)) == (wanted, bits(rounded(states[last])))


def test_chain_of_tiny_patches_ends_too(tmp_path, monkeypatch):
    monkeypatch.undo()  # whole parts, so that a patch of no changes is below a 256th of an anchor
    state = {"w": torch.ones(100_000)}
    with Publisher(tmp_path) as publisher:
        for _ in range(260):
            publisher.publish(state)
    assert anchors(tmp_path) == [1, 257]


@pytest.mark.parametrize("published_again", [False, True])
def test_weights_that_were_changed_behind_its_back_are_put_right(tmp_path, published_again):
    states, publisher, subscriber = walk(2), Publisher(tmp_path), Subscriber(tmp_path)
    publisher.publish(states[1])
    subscriber.pull(worker := blank(states[0]))
    worker["body"][-1] += 1
    version = publisher.publish(states[2]) if published_again else 1
    assert (subscriber.pull(worker), bits(worker)) == (version, bits(rounded(states[version])))


def test_wider_strided_and_untied_tensors_get_exactly_the_published_values(tmp_path, reads):
    states, publisher, subscriber = walk(3), Publisher(tmp_path), Subscriber(tmp_path)
    worker = {name: tensor.clone() for name, tensor in states[1].items()}  # they round to version 1, but are not it
    worker["embed"], worker["a_head"] = worker["embed"].T.contiguous().T, torch.ones(10, 100, dtype=torch.float64)
    for version in (1, 2, 3):
        publisher.publish(states[version])
        subscriber.pull(worker)
        assert bits(worker) == bits({name: t.to(worker[name].dtype) for name, t in rounded(states[version]).items()})
    assert reads == {("patch", 2), ("patch", 3)}


def test_tied_tensor_is_sent_once_and_either_side_may_name_it_once(tmp_path):
    state = walk(1)[1]
    Publisher(tmp_path).publish(state)
    assert 6008 < index(tmp_path)["versions"][0]["anchor_bytes"] < 6008 + 500
    for absent in ("embed", "a_head"):
        worker = {name: tensor for name, tensor in blank(state).items() if name != absent}
        Subscriber(tmp_path).pull(worker)
        assert bits(worker).items() < bits(rounded(state)).items()


def test_worker_may_tie_what_the_trainer_sends_apart_only_while_they_are_equal(tmp_path):
    state, publisher = {name: tensor.clone() for name, tensor in walk(1)[1].items()}, Publisher(tmp_path)
    publisher.publish(state)
    Subscriber(tmp_path).pull(worker := blank(walk(0)[0]))
    assert (held := bits(worker)) == bits(rounded(state))
    state["embed"] += 1
    publisher.publish(state)
    with pytest.raises(PatchError, match="a_head and embed are one tensor"):
        Subscriber(tmp_path).pull(worker)
    assert bits(worker) == held


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extra": torch.zeros(1)}, "extra is in the weights but missing"),
        ({"body": None}, "body is in the store but missing"),
        ({"body": torch.zeros(5).bfloat16()}, r"body is bfloat16 \[2000\] in the store but bfloat16 \[5\]"),
        ({"body": torch.zeros(2000).half()}, "but float16"),
        ({"n": torch.tensor(0.0)}, "n is int64"),
        ({"body": torch.zeros(1).expand(2000)}, "expanded"),
    ],
)
def test_weights_that_cannot_hold_the_version_are_refused_by_name(tmp_path, change, message):
    Publisher(tmp_path).publish(state := walk(1)[1])
    worker = {name: tensor for name, tensor in (blank(state) | change).items() if tensor is not None}
    with pytest.raises(PatchError, match=message):
        Subscriber(tmp_path).pull(worker)
    assert not any(tensor.any() for tensor in worker.values())


@pytest.mark.parametrize(("dtype", "bad"), [(torch.bfloat16, torch.nan), (torch.float16, -1e6), (None, torch.inf)])
def test_weights_that_are_not_finite_are_never_published(tmp_path, dtype, bad):
    states, publisher = walk(3), Publisher(tmp_path, dtype)
    publisher.publish(states[1])
    states[2]["embed"][-1, -1] = bad  # the last of all, so the publisher's copy has already moved on
    with pytest.raises(NonFiniteWeightsError, match="embed is not finite"):
        publisher.publish(states[2])
    assert (Subscriber(tmp_path).newest(), publisher.publish(states[3]), anchors(tmp_path)) == (1, 2, [1])
    assert torch.equal(Subscriber(tmp_path).read()["body"], states[3]["body"].to(dtype))


def test_named_tensors_are_not_cast_and_none_is_kept_alive(tmp_path):
    state, publisher = {"mean": torch.randn(5), "w": torch.randn(5)}, Publisher(tmp_path, exact=["mean"])
    publisher.publish(state)
    assert bits(Subscriber(tmp_path).read()) == bits({"mean": state["mean"], "w": state["w"].bfloat16()})
    watched = weakref.ref(state.pop("w").untyped_storage())
    gc.collect()
    assert watched() is None


def test_reader_with_no_tensors_follows_a_change_of_shape_within_its_limit(tmp_path):
    publisher, subscriber = Publisher(tmp_path), Subscriber(tmp_path)
    for size in (30, 30, 3000, 3000, 30):
        publisher.publish(state := walk(1, size, seed=subscriber.version)[1])
        assert bits(subscriber.read()) == bits(rounded(state))
    with pytest.raises(InputError, match="has 68 bytes of weights, and the limit is 67"):
        Subscriber(tmp_path).read(max_bytes=67)


def test_autograd_sees_that_a_pull_changed_a_parameter(tmp_path):
    states, publisher, subscriber = walk(2), Publisher(tmp_path), Subscriber(tmp_path)
    publisher.publish(states[1])
    subscriber.pull(worker := blank(states[0]))
    loss = (worker["body"].requires_grad_() ** 2).sum()
    publisher.publish(states[2])
    subscriber.pull(worker)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_interrupt_while_writing_leaves_a_whole_version(tmp_path, monkeypatch):
    states, publisher, edit, calls = walk(2, rate=1e-6), Publisher(tmp_path), tensors.Holder._edit, []

    def interrupted(*args):
        calls.append(edit(*args))
        if len(calls) == 1:
            raise KeyboardInterrupt

    for state in states[1:]:
        publisher.publish(state)
    monkeypatch.setattr(tensors.Holder, "_edit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Subscriber(tmp_path).pull(worker := rounded(states[1]))
    assert bits(worker) == bits(rounded(states[2]))


def test_updates_are_fetched_ahead_and_stale_and_missed_ones_told_apart(tmp_path):
    states, publisher, subscriber, updates = walk(4), Publisher(tmp_path / "s"), Subscriber(tmp_path / "s"), [None]
    for state in states[1:]:
        publisher.publish(state)
        updates.append(subscriber.fetch(after=updates[-1]))
    assert [(update.base, update.version) for update in updates[1:]] == [(0, 1), (1, 2), (2, 3), (3, 4)]
    assert subscriber.fetch(after=updates[-1]) is None
    (tmp_path / "s").rename(tmp_path / "gone")
    worker = blank(states[0])
    with pytest.raises(PatchError, match="no version that the store lists"):
        subscriber.apply(updates[2], worker)
    held = 0
    for number, error in [
        (1, None),
        (3, MissedPatchError),
        (2, None),
        (2, None),
        (3, None),
        (2, StalePatchError),
        (1, StalePatchError),
        (4, None),
    ]:
        if error:
            with pytest.raises(error):
                subscriber.apply(updates[number], worker)
        else:
            assert subscriber.apply(updates[number], worker) == (held := number)
        assert bits(worker) == bits(rounded(states[held]))


def test_empty_store_is_named_and_can_be_waited_for(tmp_path):
    subscriber = Subscriber(tmp_path / "later")
    with pytest.raises(EmptyStoreError, match="later"):
        subscriber.pull({})
    assert (subscriber.newest(), subscriber.wait(0.02), list(tmp_path.iterdir())) == (0, False, [])
    Publisher(tmp_path / "later").publish(walk(0)[0])
    assert subscriber.wait(0)
    subscriber.read()
    assert not subscriber.wait(0)


def test_library_imports_no_simulator_hydra_or_tensorboard():
    names = subprocess.check_output([sys.executable, "-c", "import sys, gst_cli.sync; print(*sys.modules)"], text=True)
    unwanted = {"gst_cli.sync.simulation", "gst_cli.sync.link", "hydra", "tensorboard", "gymnasium", "mujoco", "ale_py"}
    assert not unwanted & set(names.split())
