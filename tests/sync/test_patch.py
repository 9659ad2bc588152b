import gc
import json
import weakref
import zlib

import pytest
import torch
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from gst_cli.sync import PatchError, apply_patch, encode_patch, wire
from gst_cli.sync.protocol import NonFiniteWeightsError, Publisher, Receiver
from harness import TESTS, damage

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float8_e4m3fn]
DTYPES += [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128]


def raw(state):
    flat = {name: torch.empty(tensor.numel(), dtype=tensor.dtype) for name, tensor in state.items()}
    return {name: flat[name].copy_(tensor.flatten()).view(torch.uint8).tolist() for name, tensor in state.items()}


def clone(state):
    return {name: tensor.clone() for name, tensor in state.items()}


def reseal(message):
    return message[:-8] + xxhash.xxh3_64_digest(message[:-8])


@st.composite
def updates(draw):
    """Two states of random bits, so NaN payloads and denormals are among them."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**32)))
    old, new = {}, {}
    for name in draw(st.sets(st.text(max_size=4), max_size=4)):
        dtype, shape = draw(st.sampled_from(DTYPES)), draw(st.sampled_from([(), (0,), (3, 0), (1,), (9, 7), (50, 40)]))
        count = torch.Size(shape).numel()
        sides = torch.randint(2 if dtype is torch.bool else 256, (2, count, dtype.itemsize), generator=generator)
        same = torch.rand(count, generator=generator) >= draw(st.sampled_from([0, 0.002, 0.05, 0.4, 1]))
        sides[1, same] = sides[0, same]
        transpose = draw(st.booleans())
        for state, side in zip((old, new), sides, strict=True):
            tensor = torch.empty(count, dtype=dtype)
            tensor.view(torch.uint8).copy_(side.flatten())
            state[name] = tensor.view(shape).t() if transpose else tensor.view(shape)
    return old, new


def sample():
    old = {name: torch.arange(300.0).bfloat16() for name in ("bitmap", "gaps", "same", "whole")}
    new = clone(old)
    new["bitmap"][::3] *= -1
    new["gaps"][[2, 290]] = 0.5
    new["whole"] += 1000
    return old | {"tied": old["gaps"]}, new | {"tied": new["gaps"]}


@given(updates())
def test_round_trip_is_bit_exact_and_in_place(update):
    old, new = update
    before, wanted, tensors = raw(old), raw(new), dict(old)
    patch = encode_patch(old, new)
    assert (raw(old), raw(new)) == (before, wanted)
    for _ in ("once", "twice"):
        apply_patch(old, patch)
        assert raw(tensors) == wanted


def test_negative_zero_is_a_change():
    old = {"w": torch.zeros(3)}
    apply_patch(old, encode_patch(old, {"w": -old["w"]}))
    assert old["w"].signbit().all()


@pytest.mark.parametrize(("changed", "most_bytes"), [(0, 100), (100, 100 + 400), (40_000, 92_600), (100_000, 200_100)])
def test_patch_size_follows_the_changes(changed, most_bytes):
    old = {"w": torch.zeros(100_000, dtype=torch.bfloat16)}
    new = clone(old)
    new["w"][torch.randperm(100_000)[:changed]] = 1
    assert len(encode_patch(old, new, "paper")) <= most_bytes


@given(st.data())
def test_damaged_patch_is_refused_and_changes_nothing(data):
    old, new = sample()
    before, patch = raw(old), damage(encode_patch(old, new), data.draw)
    with pytest.raises(PatchError):
        apply_patch(old, patch)
    assert raw(old) == before


def test_damage_under_a_good_checksum_is_all_or_nothing():
    old, new = sample()
    patch, outcomes = encode_patch(old, new), (raw(old), raw(new))
    for position in range(len(patch) - 8):
        for flip in (0x01, 0x80):
            state, damaged = sample()[0], bytearray(patch)
            damaged[position] ^= flip
            try:
                apply_patch(state, reseal(bytes(damaged)))
            except PatchError:
                assert raw(state) == outcomes[0]
            else:
                assert raw(state) == outcomes[1]


def test_patch_for_another_base_is_refused():
    old, new = sample()
    patch = encode_patch(old, new)
    old["same"][0] = 7
    before = raw(old)
    with pytest.raises(PatchError, match="base"):
        apply_patch(old, patch)
    assert raw(old) == before


@pytest.mark.parametrize("other", [{}, {"w": torch.zeros(3, 2)}, {"w": torch.zeros(2, 3, dtype=torch.int32)}])
def test_other_names_shapes_or_dtypes_are_refused_by_name(other):
    state = {"w": torch.zeros(2, 3)}
    for left, right in ((state, other), (other, state)):
        with pytest.raises(PatchError, match="tensor w "):
            encode_patch(left, right)
        with pytest.raises(PatchError, match="tensor w "):
            apply_patch(left, encode_patch(right, right))


def test_tensor_with_two_names_is_sent_once():
    old, new = torch.zeros(1000), torch.ones(1000)
    patch = encode_patch({"a": old, "b": old.detach()}, {"a": new, "b": new.detach()})
    assert len(patch) < 4200
    for state in ({"a": old.clone(), "b": old.clone()}, {"a": old, "b": old}):
        apply_patch(state, patch)
        assert raw(state) == raw({"a": new, "b": new})


def test_encoding_keeps_no_tensor_alive():
    old, new = sample()
    storages = [weakref.ref(tensor.untyped_storage()) for state in (old, new) for tensor in state.values()]
    patch = encode_patch(old, new)
    del old, new
    gc.collect()
    assert patch
    assert not any(storage() is not None for storage in storages)


@pytest.mark.parametrize("shape", [[2**40], [2**62, 2**62, 0], [-1], "x"])
def test_snapshot_with_an_impossible_size_is_refused(shape):
    layout = zlib.compress(json.dumps([["w", "float32", shape]]).encode())
    with pytest.raises(PatchError):
        Receiver().receive(wire.seal(wire.Kind.SNAPSHOT, [wire.sized(layout), wire.sized(b"")]))


def test_later_version_is_refused():
    old, new = sample()
    patch = encode_patch(old, new)
    with pytest.raises(PatchError, match="version 9"):
        apply_patch(old, reseal(patch[:4] + b"\x09" + patch[5:]))


@pytest.mark.parametrize("patches", [True, False])
def test_receiver_follows_the_publisher_through_a_change_of_shape(patches):
    publisher, receiver = Publisher(torch.bfloat16, patches=patches, exact=["mean"]), Receiver()
    for size in (5, 5, 5, 5, 8, 8, 8):
        weights = {"w": torch.randn(size), "mean": torch.randn(2)}
        receiver.receive(publisher.publish(weights, str(size).encode()))
        assert raw(receiver.weights) == raw({"w": weights["w"].bfloat16(), "mean": weights["mean"]})
        assert receiver.description == str(size).encode()


@pytest.mark.parametrize(
    ("dtype", "bad"), [(torch.bfloat16, torch.nan), (torch.float16, 1e6), (torch.float32, -torch.inf)]
)
def test_weights_that_are_not_finite_are_never_published(dtype, bad):
    publisher, receiver = Publisher(dtype, patches=True), Receiver()
    for value in (1.0, 2.0, 3.0):
        with pytest.raises(NonFiniteWeightsError, match="w is not finite"):
            publisher.publish({"w": torch.tensor([0, bad])}, b"")
        receiver.receive(publisher.publish({"w": torch.tensor([0, value])}, b""))
        assert receiver.weights["w"].tolist() == [0, value]


def test_messages_of_version_1_still_open():
    old, new = sample()
    receiver = Receiver()
    receiver.receive((TESTS / "fixtures" / "snapshot-v1.bin").read_bytes())
    assert raw(receiver.weights) == raw(old)
    receiver.receive((TESTS / "fixtures" / "patch-v1.bin").read_bytes())
    assert raw(receiver.weights) == raw(new)
