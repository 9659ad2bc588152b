import json
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from gst_cli import load_policy
from gst_cli.base.files import DamagedFileError
from gst_cli.base.spaces import Spaces
from gst_cli.kernels.structures import STRUCTURES
from gst_cli.nets import catalogue
from gst_cli.policy import container, export, file, graph, label, writing
from gst_cli.policy.actor import Actor, Architecture, is_statistic
from gst_cli.training.callbacks.checkpointing import Checkpointing
from harness import SHIFTING, TESTS, advance, damage, experiment, toy

FIXTURE = TESTS / "fixtures" / "run-v1" / "policy.gst"
NEWEST = TESTS / "fixtures" / "run-v2" / "policy.gst"
ORIGIN = file.Origin(env_id="None-v0", env_options={}, step=0, seed=0, eval_episodes=1)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("policy") / "policy.gst"


def saved(trial, folder):
    folder.mkdir(exist_ok=True)
    trial.metrics.open(folder, trial.progress)
    Checkpointing(trial, folder).save()
    return folder / "policy.gst"


@given(
    sizes=st.lists(st.integers(1, 30), min_size=2, max_size=4),
    structure=st.sampled_from(list(STRUCTURES)),
    dtype=st.sampled_from([torch.bfloat16, torch.float16, torch.float32]),
    sparsity=st.sampled_from([0, 0.02, 0.5, 1]),
    normalized=st.booleans(),
    kind=st.sampled_from(list(catalogue.FOR_VECTORS)),
)
def test_round_trip_keeps_every_bit(path, sizes, structure, dtype, sparsity, normalized, kind):
    network = catalogue.FOR_VECTORS[kind](sizes[0], [*sizes[1:-1], 3], sizes[-1])
    actor = Actor.blank(Architecture(network.with_structures([structure] * len(network.layers)), "tanh", normalized))
    generator = torch.Generator().manual_seed(0)
    for name, weight in actor.weights().items():
        weight.normal_(generator=generator)
        if "running_var" in name:
            weight.abs_()
        elif not is_statistic(name):  # the product leaves zeros of both signs
            weight.copy_(weight.to(dtype) * (torch.rand(weight.shape, generator=generator) >= sparsity))
    spaces = Spaces((sizes[0],), np.full(sizes[-1], 2.0), np.full(sizes[-1], 6.0))
    path.write_bytes(writing.encode(actor, spaces, ORIGIN, dtype))
    loaded = load_policy(path)
    assert loaded.actor.architecture == actor.architecture
    for ours, theirs in zip(loaded.actor.weights().values(), actor.weights().values(), strict=True):
        assert torch.equal(ours.view(torch.int32), theirs.view(torch.int32))
    assert (loaded.spaces.describe(), loaded.origin) == (spaces.describe(), ORIGIN)


@pytest.mark.parametrize(
    "words",
    [
        ["env=humanoid", "algo=td3", "algo.normalize_observations=true", *SHIFTING],
        ["gst.block=8", "sync=none"],
        [*toy("Counter"), "sync.every_updates=1000", "gst=circulant"],
        [*toy("Nested"), "gst=dense"],
    ],
)
def test_file_onnx_and_plain_weights_act_as_the_worker_does(tmp_path, words):
    trial = advance(experiment(*words), 200)
    policy, spaces = load_policy(saved(trial, tmp_path)), trial.setup.spaces
    observations = np.random.default_rng(0).standard_normal((20, spaces.observation_size), np.float32)
    unit = trial.workers.members[0].actor.act(observations).reshape(20, *spaces.low.shape)
    expected = spaces.low + (unit + 1) / 2 * (spaces.high - spaces.low)

    np.testing.assert_allclose(policy(observations), expected, atol=1e-5)
    np.testing.assert_allclose(policy(observations[3].tolist()), expected[3], atol=1e-5)
    assert policy(observations[:0]).shape == (0, *spaces.low.shape)
    session = onnxruntime.InferenceSession(graph.to_onnx(policy))
    np.testing.assert_allclose(session.run(["action"], {"observation": observations})[0], expected, atol=1e-5)

    plain, hidden = safetensors.torch.load(export.to_safetensors(policy)), torch.from_numpy(observations)
    if "observation_mean" in plain:
        hidden = ((hidden - plain["observation_mean"]) * plain["observation_scale"]).clamp(-10, 10)
    for number, activation in enumerate((torch.relu, torch.relu, torch.tanh)):
        hidden = activation(hidden @ plain[f"layers.{number}.weight"].T + plain[f"layers.{number}.bias"])
    actions = plain["action_low"] + (hidden + 1) / 2 * (plain["action_high"] - plain["action_low"])
    np.testing.assert_allclose(actions, expected.reshape(20, -1), atol=1e-5)


@pytest.mark.parametrize("algo", ["td3", "sac"])
def test_modern_policy_keeps_its_norms_and_statistics_in_the_worker_the_file_and_the_exports(tmp_path, algo):
    words = "env=hopper", "recipe=modern", f"algo={algo}", "sync.dtype=fp32", "algo.learning_rate=1e-2", *SHIFTING
    trial = advance(experiment(*words), 200)
    observations = np.random.default_rng(0).standard_normal((20, 11), np.float32)
    with torch.no_grad():
        expected = trial.learner.actor.body.eval()(torch.from_numpy(observations))[:, :3].tanh()
    policy = load_policy(saved(trial, tmp_path))
    session = onnxruntime.InferenceSession(graph.to_onnx(policy))
    np.testing.assert_allclose(policy(observations), expected, atol=1e-5)
    np.testing.assert_allclose(session.run(["action"], {"observation": observations})[0], expected, atol=1e-5)

    plain = safetensors.torch.load(export.to_safetensors(policy))

    def norm(name, x):
        own = (plain[f"layers.{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return torch.nn.functional.batch_norm(x, *own)

    x = norm("0", torch.from_numpy(observations)) @ plain["layers.1.weight"].T
    x = x + norm("2.3", norm("2.1", x @ plain["layers.2.0.weight"].T).relu() @ plain["layers.2.2.weight"].T).relu()
    x = torch.nn.functional.rms_norm(x, [32], plain["layers.3.weight"], 1e-5)
    outputs = x @ plain["layers.4.weight"].T + plain["layers.4.bias"]
    np.testing.assert_allclose(outputs[:, :3].tanh(), expected, atol=1e-5)


@pytest.mark.parametrize(("dtype", "width"), [("bf16", 2), ("fp32", 4)])
def test_humanoid_file_is_small_and_shrinks_in_proportion(tmp_path, dtype, width):
    timetable = "gst=plain", "gst.prune.schedule=cubic", "gst.prune.start_step=0", "gst.prune.end_step=1"
    trial = experiment("env=humanoid", "algo=td3", "algo.hidden_sizes=[256,256]", f"sync.dtype={dtype}", *timetable)
    whole = saved(trial, tmp_path / "whole").stat().st_size
    pruned = saved(advance(trial, 1), tmp_path / "pruned").stat().st_size
    covered = (348 + 256) * 256 // 4
    assert whole <= 0.3 * 4 * (349 * 256 + 257 * 256 + 257 * 17)
    assert whole - pruned == pytest.approx(0.8 * covered * width - covered / 8, abs=300)


@pytest.mark.parametrize("fixture", [FIXTURE, NEWEST], ids=["v1", "v2"])
def test_policy_of_each_version_acts_as_it_did_with_numpy_alone(fixture):
    code = f"""
import sys
class OnlyNumPy:
    def find_spec(name, *_):
        if name.partition(".")[0] not in (*sys.stdlib_module_names, "numpy", "gst_cli"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, OnlyNumPy)
from gst_cli import load_policy
print(load_policy({str(fixture)!r})([[0.5, 1], [0.1, 4]]).tolist())
"""
    actions = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    session = onnxruntime.InferenceSession(fixture.with_suffix(".onnx"))
    np.testing.assert_allclose(actions, session.run(None, {"observation": [[0.5, 1], [0.1, 4]]})[0], atol=1e-5)


def test_bytes_load_as_their_file_does():
    assert load_policy(NEWEST.read_bytes())([0.5, 1]) == load_policy(NEWEST)([0.5, 1])
    with pytest.raises(ValueError, match="the policy is damaged: it is cut short"):
        load_policy(NEWEST.read_bytes()[:-1])


def test_observation_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"shape \(2,\).*got \(3,\)"):
        load_policy(FIXTURE)(np.zeros(3))


@given(st.data())
def test_damaged_file_is_refused(path, data):
    path.write_bytes(damage(FIXTURE.read_bytes(), data.draw))
    with pytest.raises(ValueError, match=r"damaged|format version"):
        load_policy(path)


def test_every_altered_byte_is_noticed(path):
    data = FIXTURE.read_bytes()
    for position in range(len(data)):
        path.write_bytes(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
        with pytest.raises(ValueError, match=r"damaged|format version"):
            load_policy(path)


@pytest.mark.parametrize(
    "head", [FIXTURE.read_bytes, lambda: (1 << 35).to_bytes(8, "little")], ids=["padded", "header"]
)
def test_oversized_file_is_refused_unread(tmp_path, head):
    (huge := tmp_path / "policy.gst").write_bytes(head())
    os.truncate(huge, 1 << 36)
    tracemalloc.start()
    with pytest.raises(ValueError, match="damaged"):
        load_policy(huge)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    huge.unlink()
    assert peak < 1 << 20


def rewritten(path, change, version=1, fixture=FIXTURE):
    """The fixture with a change, under a good checksum."""
    tensors, (_, description) = safetensors.torch.load_file(fixture), container.decode(fixture.read_bytes(), "", 4)
    del description["format_version"], description["sha256"]
    change(tensors, description)
    path.write_bytes(container.encode(tensors, description, version))
    return path


JSON = st.recursive(st.none() | st.integers() | st.text(max_size=3), lambda inner: st.lists(inner, max_size=5))


@given(st.data())
def test_false_description_or_tensor_is_refused(path, data):
    def change(tensors, description):
        if data.draw(st.booleans()):
            key = data.draw(st.sampled_from(["kind", "sizes", "structures", "observation_shape", "origin"]))
            description[key] = data.draw(JSON.filter(lambda value: value not in ([2], [1, 2], [2, 1], ["2"])))
        else:
            name = data.draw(st.sampled_from(sorted(tensors)))
            tensor = tensors.pop(name)
            tensors |= data.draw(st.sampled_from([{}, {name: tensor.repeat(2)}, {name: tensor.long()}]))

    with pytest.raises(ValueError, match="damaged"):
        load_policy(rewritten(path, change))


@pytest.mark.parametrize(("width", "message"), [(10**6, "the limit is"), (10**4, "a layer of")])
def test_huge_declared_network_is_refused(path, width, message):
    with pytest.raises(ValueError, match=message):
        load_policy(rewritten(path, lambda _, description: description.update(sizes=[2, width, width, 1])))


@given(st.data())
def test_false_operation_is_refused_or_still_runs(path, data):
    def change(_, description):
        operations = description["architecture"]["network"]["operations"]
        operation = data.draw(st.sampled_from([*operations, *operations[2]["operations"]]))
        key = data.draw(st.sampled_from(["op", "outputs", "structure", "operations", "relu", "bias"]))
        operation[key] = data.draw(JSON | st.sampled_from(["linear", "relu", "conv", "residual", "rms_norm", "xor16"]))

    try:
        actions = load_policy(rewritten(path, change, 2, NEWEST))([0.5, 1])
    except DamagedFileError:
        return
    assert 2 <= actions.item() <= 6


def test_version_4_keeps_its_choices_its_encoder_of_numbers_and_its_wrappers():
    """It names the brightest quarter of a 4×4 image, from 1, and whether the number before that exceeds 0."""
    policy, observations = load_policy(TESTS / "fixtures/choices-v4.gst"), np.zeros((4, 17))
    observations[:, 0], observations[range(4), [1, 4, 13, 16]] = [-1, 1, 1, -1], 255
    assert policy(observations).tolist() == [[1, 0], [2, 1], [3, 1], [4, 0]]
    assert policy.origin.env_options == {"env.wrappers": [{"gymnasium.wrappers.ClipReward": {"max_reward": 1}}]}


@pytest.mark.parametrize(("version", "choices"), [(1, ()), (2, (4, 2))])
def test_label_of_each_version_is_read(version, choices):
    path = TESTS / f"fixtures/label-v{version}.json"
    own, spaces = label.decode(path.read_text(), path)
    assert (own.version, spaces.discrete, spaces.choices) == (version, True, choices)


@pytest.mark.parametrize("choices", [[], [2, 4], [3, 2, 1], [4, 3]])
def test_choices_that_do_not_fit_the_bounds_are_refused(path, choices):
    def change(_, description):
        description["architecture"]["choices"] = choices

    with pytest.raises(ValueError, match="damaged"):
        load_policy(rewritten(path, change, 4, TESTS / "fixtures/choices-v4.gst"))


def test_later_version_is_refused(path):
    with pytest.raises(ValueError, match=r"format version 5.*upgrade"):
        load_policy(rewritten(path, lambda *_: None, version=5))
