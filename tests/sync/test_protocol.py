import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from gst_cli.sync import PatchError
from gst_cli.sync.link import Link, LinkSettings
from gst_cli.sync.lossy import METHODS, Lossy, LossySettings
from gst_cli.sync.protocol import NonFiniteWeightsError, Publisher, Receiver
from gst_cli.sync.simulation import LinkDownError, Simulation
from harness import TESTS, damage


def bits(weights):
    return {name: tensor.view(torch.uint8).tolist() for name, tensor in weights.items()}


def walk(size, count, rate=1e-4):
    steps = torch.randn(count, size, generator=torch.Generator().manual_seed(size))
    return [{"w": position} for position in steps[0] + rate * steps.cumsum(0)]


def deliver(publisher, receiver):
    updates = publisher.updates_since(receiver.version)
    for update in updates:
        receiver.receive(update)
    return updates


def simulation(workers=1, encoding="entropy", seed=0, attempts=200, **link):
    publisher = Publisher(torch.bfloat16, encoding)
    return Simulation(
        publisher, [Receiver() for _ in range(workers)], LinkSettings(**link), attempts, np.random.default_rng(seed)
    )


@pytest.mark.parametrize("encoding", ["entropy", "paper", None])
def test_receiver_follows_the_publisher_through_a_change_of_shape(encoding):
    publisher, receiver = Publisher(torch.bfloat16, encoding, exact=["mean"]), Receiver()
    for size in (5, 5, 5, 5, 8, 8, 8):
        weights = {"w": torch.randn(size), "mean": torch.randn(2)}
        publisher.publish(weights, str(size).encode())
        deliver(publisher, receiver)
        assert bits(receiver.weights) == bits({"w": weights["w"].bfloat16(), "mean": weights["mean"]})
        assert receiver.description == str(size).encode()


@pytest.mark.parametrize(
    ("dtype", "bad"), [(torch.bfloat16, torch.nan), (torch.float16, 1e6), (torch.float32, -torch.inf)]
)
def test_weights_that_are_not_finite_are_never_published(dtype, bad):
    publisher, receiver = Publisher(dtype, "entropy"), Receiver()
    for value in (1.0, 2.0, 3.0):
        with pytest.raises(NonFiniteWeightsError, match="w is not finite"):
            publisher.publish({"w": torch.tensor([0, bad])}, b"")
        publisher.publish({"w": torch.tensor([0, value])}, b"")
        deliver(publisher, receiver)
        assert (receiver.version, receiver.weights["w"].tolist()) == (value, [0, value])


def test_lagging_receiver_gets_patches_until_an_anchor_is_shorter():
    publisher, receivers = Publisher(torch.bfloat16, "entropy"), [Receiver() for _ in range(3)]
    far, near, late = receivers
    for version, weights in enumerate(walk(2000, 100), 1):
        publisher.publish(weights, b"")
        if version in (1, 97):
            deliver(publisher, far if version == 1 else near)
    assert [len(deliver(publisher, receiver)) for receiver in (far, near, late)] == [1, 3, 1]
    assert all(bits(receiver.weights) == bits({"w": weights["w"].bfloat16()}) for receiver in receivers)


@given(st.permutations([*range(6), *range(6)]))
def test_updates_may_come_twice_and_in_any_order(order):
    publisher, receiver, updates = Publisher(torch.bfloat16, "entropy"), Receiver(), []
    for version, weights in enumerate(walk(500, 6)):
        publisher.publish(weights, b"")
        updates += publisher.updates_since(version)
    for number in order:
        receiver.receive(updates[number])
    assert (receiver.version, bits(receiver.weights)) == (6, bits({"w": weights["w"].bfloat16()}))


@given(st.data())
def test_damaged_update_changes_nothing(data):
    publisher, receiver = Publisher(torch.bfloat16, data.draw(st.sampled_from(["entropy", None]))), Receiver()
    first, second = walk(50, 2, rate=0.1)
    publisher.publish(first, b"")
    deliver(publisher, receiver)
    publisher.publish(second, b"")
    with pytest.raises(PatchError):
        receiver.receive(damage(*publisher.updates_since(1), data.draw))
    assert (receiver.version, bits(receiver.weights)) == (1, bits({"w": first["w"].bfloat16()}))


def test_receiver_whose_memory_was_altered_recovers_from_an_anchor():
    link, (first, second) = simulation(), walk(500, 2)
    link.publisher.publish(first, b"")
    link.wait()
    link.receivers[0].weights["w"][0] = 99
    link.publisher.publish(second, b"")
    link.wait()
    assert bits(link.receivers[0].weights) == bits({"w": second["w"].bfloat16()})


CHANCE = st.sampled_from([0, 0.1, 0.4])


@given(
    st.fixed_dictionaries(dict.fromkeys(("loss", "corruption", "duplication", "reordering"), CHANCE)),
    st.sampled_from([None, 0.01, 1]),
    st.sampled_from([0, 30]),
    st.booleans(),
    st.integers(1, 3),
)
def test_receivers_only_ever_hold_what_was_published(faults, rate, latency, blocking, workers):
    link, published = simulation(workers, mbit_per_s=rate, latency_ms=latency, **faults), {0: {}}
    for version, weights in enumerate([*walk(300, 15), *walk(200, 15)], 1):
        published[version] = bits({"w": weights["w"].bfloat16()})
        link.publisher.publish(weights, str(len(weights["w"])).encode())
        link.wait() if blocking else link.compute(0.01)
        for receiver in link.receivers:
            assert bits(receiver.weights) == published[version if blocking else receiver.version]
    link.wait()
    assert [receiver.version for receiver in link.receivers] == [30] * workers


def test_blocking_time_is_the_bytes_over_the_bandwidth_and_two_latencies():
    link = simulation(encoding=None, mbit_per_s=8, latency_ms=10)
    for weights in walk(50_000, 4):
        link.compute(0.5)
        link.publisher.publish(weights, b"")
        link.wait()
    waited = link.totals.bytes_sent / 1e6 + 4 * 0.02
    assert link.totals.bytes_sent == pytest.approx(400_000, abs=500)
    assert (link.utilisation, link.totals.timeouts) == (pytest.approx(2 / (2 + waited)), 0)


def test_link_has_each_fault_at_its_rate():
    link = Link(
        LinkSettings(None, 5, loss=0.2, corruption=0.05, duplication=0.1, reordering=0.3), np.random.default_rng(0)
    )
    sent = [link.send(b"message", 0) for _ in range(20_000)]
    arrived = [copies for copies in sent if copies]
    rates = np.mean(
        [(copies[0][1] != b"message", len(copies) == 2, copies[0][0] > 0.005) for copies in arrived], axis=0
    )
    assert [1 - len(arrived) / len(sent), *rates] == pytest.approx([0.2, 0.05, 0.1, 0.3], abs=0.01)


@pytest.mark.parametrize("fault", ["loss", "corruption"])
@pytest.mark.parametrize("method", ["wait", "compute"])
def test_link_that_delivers_nothing_gives_up(fault, method):
    link = simulation(attempts=7, **{fault: 1})
    link.publisher.publish({"w": torch.ones(3)}, b"")
    with pytest.raises(LinkDownError, match="none of 7 deliveries"):
        link.wait() if method == "wait" else link.compute(60)


def received(method, learner, feedback=True, **settings):
    """What a receiver holds after each of the learner's states, and each message's size."""
    publisher = Publisher(
        torch.float32, "entropy", exact=["mean"], lossy=Lossy(LossySettings(method, feedback, **settings), ["mean"])
    )
    receiver, held, sizes = Receiver(), [], []
    for weights in learner:
        publisher.publish({name: torch.as_tensor(values, dtype=torch.float32) for name, values in weights.items()}, b"")
        sizes.append(sum(map(len, deliver(publisher, receiver))))
        assert (receiver.version, bits(receiver.weights)) == (
            publisher.version,
            bits(publisher.state_dict()["weights"]),
        )
        held.append({name: tensor.tolist() for name, tensor in receiver.weights.items()})
    return held, sizes


START, MOVED = {"a": [0, 0], "b": [0, 0], "mean": [0]}, {"a": [127, -63.75], "b": [2, 0], "mean": [0.25]}


@pytest.mark.parametrize(
    ("method", "settings", "a", "b"),
    [
        ("topk", {"keep": 0.5}, [127, -63.75], [0, 0]),
        ("layerwise", {"keep": 0.5}, [127, 0], [2, 0]),
        ("threshold", {"threshold": 100}, [127, 0], [0, 0]),
        ("sign", {}, [95.375, -95.375], [2, 0]),
        ("quantize", {}, [127, -64], [2, 0]),
    ],
)
def test_each_baseline_by_hand(method, settings, a, b):
    assert received(method, [START, MOVED], **settings)[0][1] == {"a": a, "b": pytest.approx(b), "mean": [0.25]}


@pytest.mark.parametrize("method", METHODS)
def test_only_error_feedback_sends_what_was_left_over(method):
    """The learner creeps for a while and then stands still."""
    creep = [{"w": step * torch.tensor([1, 0.3, 0.001])} for step in (*range(10), *[10] * 60)]
    settings = {"keep": 0.3, "threshold": 0.009 if method == "threshold" else 0.5, "budget_bytes": 500}
    errors = [
        (torch.tensor(received(method, creep, feedback, **settings)[0][-1]["w"]) - creep[-1]["w"]).abs().max()
        for feedback in (True, False)
    ]
    assert errors[0] < 0.002 < errors[1]


@pytest.mark.parametrize("budget", [500, 3000])
def test_adaptive_threshold_settles_at_the_budget(budget):
    _, sizes = received("adaptive", walk(5000, 150), budget_bytes=budget)
    assert np.mean(sizes[50:]) == pytest.approx(budget, rel=0.1)


@pytest.mark.parametrize(("method", "bits_per_value"), [("sign", 1), ("quantize", 8)])
def test_quantised_message_takes_its_bits_per_value(method, bits_per_value):
    assert received(method, walk(8000, 2, rate=0.1))[1][1] <= 1000 * bits_per_value + 100


def test_updates_of_version_1_still_apply():
    """An anchor, a patch and a quantised step, and the weights that they led to."""
    saved, receiver = safetensors.torch.load_file(TESTS / "fixtures" / "updates-v1.safetensors"), Receiver()
    for name in ("anchor", "patch", "quantized"):
        receiver.receive(saved[name].numpy().tobytes())
    assert (receiver.version, bits(receiver.weights)) == (3, bits({"w": saved["result"]}))


@pytest.mark.parametrize("earlier", [1, 3])
@pytest.mark.parametrize(("shapes", "name"), [({"w": 1}, "w"), ({"w": 9}, "w"), ({"w": 4, "v": 1}, "v"), ({}, "w")])
def test_other_names_or_shapes_under_one_description_are_refused(earlier, shapes, name):
    publisher = Publisher(torch.bfloat16, "entropy")
    for weights in walk(4, earlier):
        publisher.publish(weights, b"")
    with pytest.raises(PatchError, match=f"tensor {name} is"):
        publisher.publish({key: torch.zeros(size) for key, size in shapes.items()}, b"")
    assert publisher.version == earlier
