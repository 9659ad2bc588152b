import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gst_cli.compress import pruning
from gst_cli.compress.layers import covered_layers
from gst_cli.compress.optim import Adam
from gst_cli.compress.plan import Plan
from gst_cli.compress.trainee import Trainee
from gst_cli.kernels.structures import CIRCULANT
from harness import advance, experiment, mlp

CUBIC = "gst.prune.schedule=cubic", "gst.prune.start_step=100", "gst.prune.end_step=160"


def layers(trial, name):
    return list(covered_layers(trial.learner.trainees[name].network).values())


def test_actor_and_critics_have_their_own_blocks_and_sparsities():
    words = "gst.layers.first=true", "gst.actor.block=2", "gst.critic.block=[4,8]", "gst.actor.max_sparsity=0.9"
    trial = advance(experiment("algo.hidden_sizes=[32,32,32]", *words, "gst.prune.max_sparsity=0.3", *CUBIC), 160)
    assert [layer.structure.name for layer in layers(trial, "actor")] == ["circulant2"] * 3
    for critic in ("critic1", "critic2"):
        names = [layer.structure.name for layer in layers(trial, critic)]
        assert names == ["block2_friendly_block4", "circulant8", "circulant8"]
    for name, sparsity in (("actor", 0.9), ("critic1", 0.3), ("critic2", 0.3)):
        for layer in layers(trial, name):
            assert (layer.weight == 0).float().mean().item() == pytest.approx(sparsity, abs=0.03)


def test_each_layer_shifts_to_its_own_second_structure():
    words = "gst.layers.first=true", "gst.critic.block=[4,8]", "gst.conversion=projection", "gst.s_shift=0.5"
    trial = advance(experiment(*words, *CUBIC), 160)
    assert [layer.structure.name for layer in layers(trial, "critic1")] == ["circulant2_quadrants", "dense"]


def test_regrowth_swaps_the_smallest_values_for_the_largest_gradients():
    values, gradient = torch.tensor([0.1, -3, 0, 0, 0, -0.2, 2, 0]), torch.tensor([9, 9, 1, -5, 2, 9, 9, 8.0])
    sizes = torch.tensor([4, 4, 4, 4, 4, 4, 4, 1])  # the last lies mostly in padding
    swapped = pruning.swapped_mask(values, gradient, values != 0, sizes, 0.5)
    assert swapped.nonzero().flatten().tolist() == [1, 3, 4, 6]


@given(st.integers(0, 1000), st.floats(0, 1), st.floats(0, 1))
def test_regrowth_keeps_the_sparsity(seed, alive, share):
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.randint(0, 5, (4, 5, 6), generator=generator)
    mask = (torch.rand(sizes.shape, generator=generator) < alive) & (sizes > 0)
    values, gradient = torch.randn(2, *sizes.shape, generator=generator)
    swapped = pruning.swapped_mask(values * mask, gradient, mask, sizes, share)
    assert (sizes[swapped].sum(), swapped.sum()) == (sizes[mask].sum(), mask.sum())
    assert (swapped & ~mask).sum() <= share * mask.sum()


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("regrow", [0, 0.2])
def test_only_with_regrowth_does_a_pruned_value_come_back_and_learn(regrow, fast_path):
    words = f"gst.prune.regrow={regrow}", "gst.prune.max_sparsity=0.2", f"fast_path={fast_path}"
    trial = advance(
        experiment(*words, "env.max_episode_steps=4", "gst.prune.step=0.2", "gst.prune.every_steps=10"), 200
    )
    ratio, layer = trial.compression.ratio, layers(trial, "critic1")[1]
    was_pruned = ~layer.mask
    assert layer.expand(was_pruned).float().mean().item() == pytest.approx(0.2, abs=0.01)
    advance(trial, 15)
    assert bool(layer.values[was_pruned].any()) == bool(regrow)
    assert trial.compression.ratio == ratio
    for copy in trial.learner.trainees["critic1"].copies(layer):
        assert not copy.values[~layer.mask].any()
    acting, learning = trial.workers.members[0].actor.body.layers[1], trial.learner.actor.body.layers[1]
    assert not np.any(acting.values[~learning.mask].numpy())


def test_whole_blocks_go_by_their_mean_square_and_regrow_by_their_gradients():
    network = mlp((4, 4), [CIRCULANT[2]])
    trainee, layer = Trainee(network, Adam(network, 0), Plan(whole_blocks=True, regrowth=0.5)), network.layers[0]
    layer.values.data.copy_(torch.tensor([[[3.0, 0.1], [2, -1]], [[0, 0.1], [2, 4]]]))
    pruning.prune(trainee, layer, 0.5)
    assert layer.mask.tolist() == [[[True, False], [False, True]]] * 2
    trainee.optimizer.step([torch.tensor([[[9.0, 1], [0, 9]], [[9, 1], [2, 9]]]), torch.zeros(4)])
    assert pruning.regrow(trainee, layer, 0.5)
    assert layer.mask.tolist() == [[[False, False], [True, True]]] * 2
