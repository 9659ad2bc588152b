import numpy as np
import pytest

from gst_cli.algos.base import Transition
from gst_cli.algos.off_policy.engines import Tensors
from gst_cli.algos.off_policy.mirror import Mirror
from gst_cli.algos.off_policy.replay import ReplayBuffer
from gst_cli.base.spaces import Spaces
from gst_cli.kernels import sparse
from gst_cli.nets.products import live_blocks
from harness import SHIFTING, advance, experiment, needs_cuda, resume, train

TIMETABLE = SHIFTING[:3]


@pytest.mark.parametrize("algo", ["td3", "sac"])
def test_a_second_core_changes_no_bit(tmp_path, algo):
    words = f"algo={algo}", "recipe=modern", "steps=150"
    one, two = (train(tmp_path / str(threads), *words, f"threads={threads}") for threads in (1, 2))
    assert one["weights_sha256"] == two["weights_sha256"]


def test_resume_is_exact_across_a_change_of_kernel(tmp_path):
    words = *TIMETABLE, "gst.prune.pattern=blocks", f"algo.batch_size={sparse.WIDTH}"
    trial = experiment(*words)
    layer = trial.learner.trainees["critic1"].network.layers[1]
    for steps, skips in ((130, False), (70, True)):
        advance(trial, steps)
        assert (live_blocks(layer, sparse.WIDTH) is not None) == skips
    whole = train(tmp_path / "whole", *words, "steps=260")
    train(tmp_path / "broken", *words, "steps=130")
    resume(tmp_path / "broken", "steps=200")
    assert resume(tmp_path / "broken", "steps=260")["weights_sha256"] == whole["weights_sha256"]


def test_the_devices_copy_gives_the_replay_buffers_batches_as_the_ring_turns():
    random, spaces = np.random.default_rng(0), Spaces((3,), -np.ones(2), np.ones(2))
    replay, twin = (ReplayBuffer(23, spaces, np.random.default_rng(1)) for _ in range(2))
    mirror = Mirror(replay, Tensors("cpu"))
    for burst in (5, 1, 1, 20, 70, 3):
        for _ in range(burst):
            first, second, ends = random.random(3), random.random(3), random.random(2) < 0.2
            step = Transition(first, random.random(2), random.random(), second, ends[0], False, ends[1])
            replay.add(step), twin.add(step)
        mirror.catch_up()
        ours, theirs = mirror.sample(16), twin.sample(16)
        np.testing.assert_array_equal(ours.following[:, :3], theirs.following[:, :3])
        for name in ("now", "reward", "terminated"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


@needs_cuda
@pytest.mark.parametrize("words", [("algo=sac", "recipe=modern"), ("algo.normalize_observations=true",)], ids=str)
def test_graphs_equal_their_kernels_launched_in_turn_through_pruning_regrowth_a_shift_and_a_resume(tmp_path, words):
    words = *words, "device=cuda", *SHIFTING, "gst.prune.regrow=0.1", "sync=none"
    whole = train(tmp_path / "whole", *words, "steps=230")
    assert whole["block"] == 2
    train(tmp_path / "broken", *words, "steps=125")
    assert resume(tmp_path / "broken", "steps=230")["weights_sha256"] == whole["weights_sha256"]
    assert (
        train(tmp_path / "in_turn", *words, "steps=230", "fast_path=false")["weights_sha256"] == whole["weights_sha256"]
    )
