import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gst_cli.compress import accounting, conversion, pruning
from gst_cli.compress.compressor import Compressor
from gst_cli.compress.counting import Cost
from gst_cli.compress.optim import Adam
from gst_cli.compress.plan import Plan
from gst_cli.compress.schedules import CubicSchedule, RewardSchedule, Score
from gst_cli.compress.trainee import Trainee
from gst_cli.kernels.structures import BLOCK2_FRIENDLY_BLOCK4, CIRCULANT, DENSE, phases
from harness import mlp

EXACT = [("release", block) for block in (2, 4, 8, 16)] + [("xor", 8), ("xor", 16)]
EXACT += [("block4_friendly_block2", 4), ("block2_friendly_block4", 4)]
ALL = [*EXACT, ("projection", 4)]
SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))


def make(sizes, structures, **options):
    network = mlp(sizes, structures, generator=torch.Generator().manual_seed(sum(sizes)))
    return Trainee(network, Adam(network, 1e-3, **options), with_target=True)


def learn(trainee, steps, seed=0):
    """Fit noise. Gives the root mean square of each step of the first layer's matrix."""
    random, layer, moves = np.random.default_rng(seed), trainee.network.layers[0], []
    for _ in range(steps):
        before = layer.expand(layer.values).detach().clone()
        outputs, pullback = trainee.network.trace(random.standard_normal((32, layer.in_features), np.float32))
        trainee.optimizer.step(pullback.to_weights(random.standard_normal(outputs.shape, np.float32)))
        trainee.update_target(0.1)
        moves.append((layer.expand(layer.values) - before).square().mean().sqrt().item())
    return moves


def zero_share(layer):
    return (layer.expand(layer.values) == 0).sum().item() / layer.entries


def assert_pruned_everywhere(trainee):
    layer, twin = trainee.copies(trainee.network.layers[0])
    slot = trainee.slot(layer)
    assert torch.equal(twin.mask, layer.mask)
    for tensor in (layer.values, twin.values, slot.moments["mean"], slot.moments["square"]):
        assert tensor.shape == layer.mask.shape
        assert not tensor.detach().view(torch.int32)[~layer.mask].any()  # not even −0.0


def test_the_smallest_values_go():
    trainee = make((2, 4), [CIRCULANT[2]])
    layer = trainee.network.layers[0]
    layer.values.data.view(-1)[:] = torch.tensor([-0.1, 3.0, -2.0, 0.5])
    pruning.prune(trainee, layer, 0.5)
    assert layer.values.flatten().tolist() == [0, 3, -2, 0]


def test_ties_prune_the_exact_count_the_same_way():
    trainee = make((10, 10), [DENSE])
    layer = trainee.network.layers[0]
    layer.values.data.fill_(1)
    pruning.prune(trainee, layer, 0.1 + 0.2)
    assert layer.mask.flatten().tolist() == [False] * 30 + [True] * 70


@given(SIZES, st.sampled_from(list(CIRCULANT)), st.floats(0, 0.99))
def test_sparsity_counts_real_entries_and_overshoots_by_less_than_a_group(sizes, block, sparsity):
    trainee = make(sizes, [CIRCULANT[block]])
    layer = trainee.network.layers[0]
    pruning.prune(trainee, layer, sparsity)
    assert sparsity - 1e-6 <= zero_share(layer) < sparsity + block / layer.entries


@pytest.mark.parametrize("fast_path", [True, False])
def test_pruned_values_stay_zero_under_momentum_and_weight_decay(fast_path):
    trainee = make((18, 14, 2), [BLOCK2_FRIENDLY_BLOCK4, None], weight_decay=0.1, fast_path=fast_path)
    learn(trainee, 5)
    pruning.prune(trainee, trainee.network.layers[0], 0.6)
    clone = copy.deepcopy(trainee)
    for each in (trainee, clone):
        assert min(learn(each, 20)) > 0
        assert_pruned_everywhere(each)
        assert zero_share(each.network.layers[0]) == pytest.approx(0.6, abs=0.02)
    torch.testing.assert_close(clone.network.state_dict(), trainee.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("name", "block"), EXACT)
@given(sizes=SIZES, sparsity=st.floats(0, 0.9))
def test_exact_conversion_keeps_every_output(name, block, sizes, sparsity):
    before, after = phases(name, block)
    trainee = make(sizes, [before])
    learn(trainee, 2)
    pruning.prune(trainee, trainee.network.layers[0], sparsity)
    inputs, networks = torch.randn(9, sizes[0]), (trainee.network, trainee.target)
    matrices = [network.layers[0].expand(network.layers[0].values) for network in networks]
    outputs = [network.infer(inputs.numpy()) for network in networks]
    conversion.convert(trainee, trainee.network.layers[0], after)
    for network, matrix, output in zip(networks, matrices, outputs, strict=True):
        assert network.layers[0].structure is after
        assert torch.equal(network.layers[0].expand(network.layers[0].values), matrix)
        np.testing.assert_allclose(network.infer(inputs.numpy()), output, atol=1e-5)


def test_projection_takes_each_new_groups_mean():
    trainee = make((4, 4), [CIRCULANT[4]])
    layer = trainee.network.layers[0]
    layer.values.data.view(-1)[:] = torch.tensor([1.0, 2.0, 4.0, 8.0])
    conversion.convert(trainee, layer, phases("projection", 4)[1])
    assert layer.expand(layer.values).tolist() == [[1, 5, 4, 5], [5, 1, 5, 4], [4, 5, 1, 5], [5, 4, 5, 1]]


@pytest.mark.parametrize(("name", "block"), ALL)
@given(sizes=SIZES, sparsity=st.floats(0, 0.9))
def test_conversion_never_lowers_sparsity_and_training_goes_on(name, block, sizes, sparsity):
    before, after = phases(name, block)
    trainee = make(sizes, [before])
    layer = trainee.network.layers[0]
    learn(trainee, 2)
    pruning.prune(trainee, layer, sparsity)
    reached = zero_share(layer)
    conversion.convert(trainee, layer, after)
    assert_pruned_everywhere(trainee)
    learn(trainee, 2)
    assert_pruned_everywhere(trainee)
    assert reached <= zero_share(layer) <= reached + 2 / layer.entries


@pytest.mark.parametrize(("name", "block"), ALL)
def test_step_size_does_not_jump_at_a_conversion(name, block):
    before, after = phases(name, block)
    trainee = make((64, 64), [before])
    usual = np.mean(learn(trainee, 300)[-50:])
    conversion.convert(trainee, trainee.network.layers[0], after)
    assert np.array(learn(trainee, 60, seed=1)) / usual == pytest.approx(1, abs=0.15)


def test_reward_schedule_prunes_only_on_a_new_best():
    schedule = RewardSchedule(start_step=10, every_steps=5, increment=0.25, max_sparsity=0.6)
    checks = [
        (5, Score(0, 1), None),  # before the start
        (10, Score(-50, 2), None),  # sets the bar
        (12, Score(-1, 3), None),  # between checks
        (15, Score(-40, 3), 0.25),
        (20, Score(-30, 3), None),  # no new episode
        (25, Score(-45, 4), None),
        (30, Score(-42, 5), None),  # better than the last check, but not than the best
        (35, Score(-40, 6), None),  # a draw
        (40, Score(-39, 7), 0.5),
        (45, Score(1, 8), 0.6),
        (50, Score(2, 9), None),
    ]
    assert [schedule.decide(step, score) for step, score, _ in checks] == [answer for *_, answer in checks]


def test_cubic_schedule_follows_zhu_and_gupta():
    schedule = CubicSchedule(start_step=20, end_step=80, every_steps=30, max_sparsity=0.8)
    decisions = {step: target for step in range(200) if (target := schedule.decide(step, Score(0, 0)))}
    assert decisions == pytest.approx({50: 0.8 * 7 / 8, 80: 0.8})


@pytest.mark.parametrize(("s_shift", "shift_step"), [(0, 0), (0.25, 2), (0.3, 3), (1, None)])
def test_phase_shifts_once_when_sparsity_first_reaches_s_shift(s_shift, shift_step):
    before, after = phases("auto", 4)
    trainee = make((16, 16), [before])
    trainee.plan = Plan(shifts={before: after})
    compressor = Compressor([trainee], RewardSchedule(0, 1, 0.125, 0.75), s_shift)
    for step in range(8):
        compressor.step(step, Score(step, step + 1))
        assert compressor.sharing == (4 if shift_step is None or step < shift_step else 2)
    assert (compressor.shift_step, compressor.sparsity) == (shift_step, 0.75)


def test_compression_ratio_follows_the_closed_form():
    trainee = make((16, 32, 2), [CIRCULANT[4], None])
    pruning.prune(trainee, trainee.network.layers[0], 0.5)
    census = accounting.census([trainee.network])
    dense = 17 * 32 + 33 * 2
    assert census.covered_share == 512 / dense
    assert census.ratio == pytest.approx(512 / dense * (1 - (1 - 0.5) / 4))
    assert census.ratio_with_masks == pytest.approx(census.ratio - 128 / (16 * dense))
    stored = 128 + 32 + 66
    assert accounting.training_bytes([trainee]) == 5 * 4 * stored + 2 * 128


def test_update_cost_by_hand():
    network = make((16, 32, 2), [CIRCULANT[4], None]).network
    values = network.layers[0].values.detach()  # [4 values, 4, 8]: 8 blocks are left empty, 8 with one value, 16 whole
    values[:, 0], values[1:, 1] = 0, 0
    layers = accounting.layer_costs(
        accounting.Workload(network, 10, forward=1, backward=1, trained=1, target_updates=0)
    )

    def cost(values, products):
        """The first layer is passed twice, and the second, with its 64 entries and 2 biases, three times."""
        return Cost(4 * ((values + 32) * 2 + 66 * 3), 4 * (values + 32 + 66), 10 * (products * 2 + 64 * 3))

    # A 4×4 circulant block takes 5 products in its basis, and one value takes 4.
    assert accounting.total_cost(layers.values()) == {
        "dense": cost(512, 512),
        "as_run": cost(128, 32 * 5),
        "tied_and_pruned": cost(8 + 16 * 4, 8 * 4 + 16 * 5),
    }
