import contextlib
import gc
import json
import weakref
import zlib

import numpy as np
import pytest
import torch
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from gst_cli.sync import PatchError, apply_patch, encode_patch, entropy, snapshot, wire
from gst_cli.sync.bits import Bits
from gst_cli.sync.changes import ENCODINGS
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
    old = {name: torch.arange(300.0).bfloat16() for name in ("bitmap", "gaps", "runs", "same", "whole")}
    new = clone(old)
    new["bitmap"][::3] *= -1
    new["gaps"][[2, 290]] = 0.5
    new["runs"][100:150] *= 2
    new["whole"] += 1000
    return old | {"tied": old["gaps"]}, new | {"tied": new["gaps"]}


@pytest.mark.parametrize("encoding", ENCODINGS)
@given(updates())
def test_round_trip_is_bit_exact_in_place_and_never_much_above_a_snapshot(encoding, update):
    old, new = update
    before, wanted, tensors = raw(old), raw(new), dict(old)
    patch = encode_patch(old, new, encoding)
    assert len(patch) <= len(snapshot.encode(Bits(new), b"")) + 32 + len(new)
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


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_damage_under_a_good_checksum_is_all_or_nothing(encoding):
    old, new = sample()
    patch, outcomes = encode_patch(old, new, encoding), (raw(old), raw(new))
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


def test_tied_tensor_is_sent_once_after_a_clone_by_name():
    first, second = (dict.fromkeys("ab", torch.randn(1000)) for _ in range(2))
    for old, new in ((clone(first), second), (first, clone(second))):
        patch = encode_patch(old, new)
        assert len(patch) < 4200
        apply_patch(old, patch)
        assert raw(old) == raw(new)


def test_views_that_cannot_all_take_their_new_values_are_left_untouched():
    weight = torch.randn(4, 4)
    old = {"a": weight, "b": weight.t()}
    before, other = raw(old), torch.randn(4, 4)
    with pytest.raises(PatchError, match="hash"):
        apply_patch(old, encode_patch(old, {"a": other, "b": weight.t().clone()}))
    assert raw(old) == before
    apply_patch(old, encode_patch(old, {"a": other, "b": other.t()}))
    assert torch.equal(weight, other)


@pytest.mark.parametrize(
    "odd", [torch.ones(2, dtype=torch.cfloat).conj(), torch.ones(2, device="meta"), torch.eye(2).to_sparse(), 1.5]
)
def test_what_is_not_a_plain_tensor_is_refused_by_name(odd):
    with pytest.raises(PatchError, match="w is not a plain tensor"):
        encode_patch({"w": odd}, {"w": odd})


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
        snapshot.decode(wire.Reader(wire.seal(wire.Kind.SNAPSHOT, [wire.sized(layout), wire.sized(b"")])))


def test_later_version_is_refused():
    old, new = sample()
    patch = encode_patch(old, new)
    with pytest.raises(PatchError, match="version 9"):
        apply_patch(old, reseal(patch[:4] + b"\x09" + patch[5:]))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_patch_of_version_1_still_applies(encoding):
    old, new = sample()
    apply_patch(old, (TESTS / "fixtures" / f"patch-{encoding}-v1.bin").read_bytes())
    assert raw(old) == raw(new)


@given(
    st.sampled_from([torch.bfloat16, torch.float16, torch.float32, torch.float64]),
    st.integers(-7, 1),
    st.integers(1, 5000),
)
def test_training_like_updates_round_trip(dtype, log_rate, size):
    """Small steps, whose integer differences run from all zero through ±1 to many bits and changes of sign."""
    master, step = torch.randn(2, size, dtype=torch.float64, generator=torch.Generator().manual_seed(size))
    old, new = {"w": master.to(dtype)}, {"w": (master + 10.0**log_rate * step).to(dtype)}
    apply_patch(old, encode_patch(old, new))
    assert raw(old) == raw(new)


@pytest.mark.parametrize("rate", [1e-6, 1e-4])
def test_patch_over_several_chunks_is_near_the_entropy_given_the_exponent(rate):
    master = 0.05 * torch.randn(2 * entropy.CHUNK + 12345)
    old, new = master.bfloat16(), (master + rate * torch.randn_like(master)).bfloat16()
    before, after = (tensor.view(torch.int16).numpy().astype(int) for tensor in (old, new))

    def information(symbols):
        counts = np.unique(symbols, return_counts=True)[1]
        return -(counts * np.log2(counts / counts.sum())).sum() / 8

    exponents = before >> 7 & 0xFF
    bound = information(exponents * 2**20 + after - before) - information(exponents)
    patch = encode_patch({"w": old}, {"w": new})
    assert bound < len(patch) < 1.2 * bound
    apply_patch({"w": old}, patch)
    assert torch.equal(old.view(torch.int16), new.view(torch.int16))


@pytest.mark.parametrize("step", [1, -1, 2**62, -(2**63), 2**63 - 1])
def test_extreme_integer_steps_round_trip(step):
    old = {"w": torch.arange(100)}
    new = clone(old)
    new["w"][::9] += step
    apply_patch(old, encode_patch(old, new))
    assert raw(old) == raw(new)


def test_a_run_of_changes_costs_little_more_than_its_values():
    old = {"w": torch.zeros(100_000)}
    new = clone(old)
    new["w"][500:3000], new["w"][-700:] = 1, 2
    patch = encode_patch(old, new, "paper")
    assert len(patch) < 4 * 3200 + 100
    apply_patch(old, patch)
    assert raw(old) == raw(new)


@given(st.binary(max_size=80), st.integers(0, 400))
def test_arbitrary_code_is_refused_or_stays_inside_its_tensor(code, count):
    old = torch.arange(300.0).bfloat16().view(torch.int16).numpy()
    with contextlib.suppress(PatchError):
        positions, _ = entropy.decode(old, "bfloat16", count, memoryview(code))
        assert len(set(positions.tolist()) & set(range(300))) == count


def test_layout_that_swells_far_beyond_the_weights_own_is_refused_unread():
    layout = zlib.compress(json.dumps([[str(number), "int8", []] for number in range(50_000)]).encode())
    with pytest.raises(PatchError, match="too long"):
        apply_patch({"w": torch.zeros(1)}, wire.seal(wire.Kind.PATCH, [wire.sized(layout)]))


@pytest.mark.parametrize("rows", [5, 60])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_replaced_rows_cost_little_more_than_their_values(encoding, rows):
    old = {"w": torch.randn(100, 256).bfloat16()}
    new = clone(old)
    new["w"][-rows:] = 1e9 * torch.randn(rows, 256)
    patch = encode_patch(old, new, encoding)
    assert len(patch) < 2 * 256 * rows + 100
    apply_patch(old, patch)
    assert raw(old) == raw(new)


def test_autograd_notices_a_patch_between_forward_and_backward():
    weight = torch.ones(1, requires_grad=True)
    loss = weight.square().sum()
    apply_patch({"w": weight}, encode_patch({"w": weight}, {"w": torch.zeros(1)}))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tensors_made_for_inference_take_a_patch():
    with torch.inference_mode():
        old, new = sample()
    apply_patch(old, encode_patch(old, new))
    assert raw(old) == raw(new)
