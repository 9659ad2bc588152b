import copy
import functools
import io
import subprocess
import sys

import pytest
import torch
from torch import nn, optim

from gst_cli.compress import GST
from gst_cli.compress.layers import TiedLayer, tied_layers
from gst_cli.sync import apply_patch, encode_patch

OPTIMIZERS = {
    "sgd": functools.partial(optim.SGD, lr=0.05, momentum=0.9, weight_decay=0.01),
    "adam": functools.partial(optim.Adam, lr=0.01, weight_decay=0.01, amsgrad=True),
    "adamw": functools.partial(optim.AdamW, lr=0.01, weight_decay=0.1, fused=True),
    "rmsprop": functools.partial(optim.RMSprop, lr=0.001, momentum=0.9, weight_decay=0.01, centered=True),
}
# Sparsity is 0.29, 0.47, 0.56, 0.595 and 0.6 after steps 2, 4, 6, 8 and 10, so the shift comes at step 4.
SHIFTING = {"schedule": "cubic", "end_step": 10, "every_steps": 2, "max_sparsity": 0.6, "s_shift": 0.4}
# Large enough for the fast path, and padded. Each has the shape of one input.
LARGE = {
    "linear": (lambda: nn.Linear(301, 322), (301,)),
    "linear without bias": (lambda: nn.Linear(301, 322, bias=False), (301,)),
    "conv": (lambda: nn.Conv2d(62, 65, (3, 4), stride=(2, 1), padding=(1, 2)), (62, 6, 5)),
    "conv of the same size": (lambda: nn.Conv2d(62, 65, 3, padding="same", bias=False), (62, 6, 5)),
}


def mlp(sizes=(4, 32, 30, 3)):
    a, b, c, d = sizes
    return nn.Sequential(nn.Linear(a, b), nn.Tanh(), nn.Linear(b, c), nn.Tanh(), nn.Linear(c, d))


def build(optimizer="adam", model=None, **options):
    model = model or mlp()
    optimizer = OPTIMIZERS[optimizer](model.parameters())
    return model, optimizer, GST(model, optimizer, **options)


def train(model, optimizer, gst, steps):
    inputs = torch.linspace(-9, 9, 64).view(16, 4).sin().to(model[0].weight)
    for _ in range(steps):
        loss = (model(inputs) - inputs[:, :3]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        gst.step(-loss)
    return loss.item()


def moments(optimizer, layer):
    return {name: tensor for name, tensor in optimizer.state[layer.values].items() if name != "step"}


def saved(gst):
    file = io.BytesIO()
    torch.save(gst.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def tie_with_twin(model, **options):
    """Tie `model`. Gives a model of PyTorch's own layers with the same weights."""
    twin = copy.deepcopy(model)
    GST(model, None, **options)
    for name, layer in tied_layers(model).items():
        twin.get_submodule(name).weight.detach().copy_(layer.weight.detach())
    return twin


def test_structures_import_without_pytorch():
    code = "import sys, gst_cli.compress.plan; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("sizes", "layers", "tied"),
    [((4, 64, 64, 4), None, {"2"}), ((64, 64, 64, 4), None, {"0", "2"}), ((4, 64, 64, 4), ["0", "4"], {"0", "4"})],
)
def test_layers_are_chosen_as_in_a_run_or_by_name(sizes, layers, tied):
    model, _, gst = build(model=mlp(sizes), layers=layers)
    assert set(tied_layers(model)) == tied
    assert set(gst.spared) == {"0", "2", "4"} - tied


def test_compression_ratio_and_sparsity_match_a_count_by_hand():
    model, optimizer, gst = build(
        model=mlp((4, 32, 32, 3)), layers=["2"], schedule="cubic", end_step=1, max_sparsity=0.5
    )
    others = 5 * 32 + 32 + 33 * 3
    assert gst.compression_ratio == pytest.approx(1 - (others + 256) / (others + 1024))
    train(model, optimizer, gst, 1)
    assert gst.compression_ratio == pytest.approx(1 - (others + 128) / (others + 1024))
    assert gst.sparsity == (model[2].weight == 0).float().mean() == 0.5


def test_reward_schedule_prunes_only_at_a_new_best():
    _, _, gst = build(model=mlp((4, 32, 32, 3)), every_steps=2, sparsity_step=0.25, max_sparsity=0.5)
    scores = [9, -5, 9, -6, -4, None, None, None, -9, -3, 0, 1]
    assert [step for step, score in enumerate(scores, 1) if gst.step(score)] == [6, 10]
    assert gst.sparsity == 0.5


@pytest.mark.parametrize("conversion", ["auto", "release", "projection", "block4_friendly_block2"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_pruned_values_stay_zero_and_the_rest_learn_across_the_shift(name, conversion):
    model, optimizer, _ = trio = build(name, conversion=conversion, **SHIFTING)
    first_loss = train(*trio, 1)
    train(*trio, 9)
    layer = model[2]
    before = layer.values.detach().clone()
    assert train(*trio, 20) < first_loss
    assert layer.structure.sharing == (1 if conversion == "release" else 2)
    assert (layer.weight == 0).float().mean().item() == pytest.approx(0.6, abs=0.005)
    assert torch.equal(layer.values != before, layer.mask)
    for tensor in (layer.values, layer.values.grad, *moments(optimizer, layer).values()):
        assert not tensor[before == 0].any()
    assert list(map(id, optimizer.param_groups[0]["params"])) == list(map(id, model.parameters()))
    assert len(optimizer.state) == 6


def test_gradient_set_by_hand_revives_nothing():
    model, optimizer, _ = trio = build(**SHIFTING)
    train(*trio, 2)
    zeros = model[2].weight == 0
    model[2].values.grad.fill_(1)
    optimizer.step()
    assert torch.equal(model[2].weight == 0, zeros)


@pytest.mark.parametrize(
    ("name", "scales"),
    [
        ("sgd", {"momentum_buffer": 0.5}),
        ("adam", {"exp_avg": 0.5, "exp_avg_sq": 0.25, "max_exp_avg_sq": 0.25}),
        ("adamw", {"exp_avg": 0.5, "exp_avg_sq": 0.25}),
        ("rmsprop", {"square_avg": 0.25, "grad_avg": 0.5, "momentum_buffer": 1}),
    ],
)
def test_release_of_four_entries_scales_each_moment_by_its_power(name, scales):
    model, optimizer, gst = trio = build(name, mlp((4, 32, 32, 3)), conversion="release", **SHIFTING)
    train(*trio, 3)
    layer = model[2]
    weight, before = layer.weight, {key: layer.expand(moment) for key, moment in moments(optimizer, layer).items()}
    with torch.inference_mode():
        assert gst.step()
    alive = layer.weight != 0
    assert torch.equal(layer.weight, weight * alive)
    after = {key: layer.expand(moment) for key, moment in moments(optimizer, layer).items()}
    torch.testing.assert_close(after, {key: before[key] * alive * scales[key] for key in before}, atol=0, rtol=1e-6)
    assert optimizer.state[layer.values].get("step", 3) == 3
    train(*trio, 1)


def test_optimisers_that_have_already_stepped_keep_their_groups_and_all_follow():
    model = mlp()
    groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.5}]
    optimizers = [optim.Adam(groups), optim.SGD(model[2:].parameters(), lr=0.1, momentum=0.9)]

    def update():
        model(torch.randn(5, 4)).sum().backward()
        for optimizer in optimizers:
            optimizer.step()

    update()
    gst = GST(model, optimizers, **SHIFTING)
    for _ in range(6):
        update()
        gst.step()
    assert optimizers[0].param_groups[1]["params"][0] is optimizers[1].param_groups[0]["params"][0] is model[2].values
    assert [optimizers[0].state[part]["step"] for part in model[2].parameters()] == [6, 7]


def test_shift_of_zero_comes_before_the_first_step():
    model, *_ = trio = build(s_shift=0)
    before = model[2].values.detach().clone()
    train(*trio, 1)
    assert before.shape == (8, 8, 8)
    assert not torch.equal(model[2].values, before)


@pytest.mark.parametrize("options", [SHIFTING, {"every_steps": 2, "sparsity_step": 0.2, "s_shift": 0.3}])
@pytest.mark.parametrize(("saved_at", "loaded_at"), [(7, 0), (3, 0), (3, 12), (7, 12)])
def test_checkpoint_from_either_phase_continues_bit_for_bit(options, saved_at, loaded_at):
    original, other = build(**options), build(**options)
    train(*original, saved_at)
    assert original[0][2].structure.sharing == (4 if saved_at == 3 else 2)
    if loaded_at:
        train(*other, loaded_at)
    other[2].load_state_dict(saved(original[2]))
    train(*original, 8)
    train(*other, 8)
    torch.testing.assert_close(other[0].state_dict(), original[0].state_dict(), rtol=0, atol=0)


def test_model_without_an_optimiser_loads_and_runs_but_does_not_train():
    trained, _, source = trio = build(**SHIFTING)
    train(*trio, 6)
    model, inputs = mlp(), torch.randn(5, 4)
    gst = GST(model, None, **SHIFTING)
    gst.load_state_dict(saved(source))
    assert torch.equal(model(inputs), trained(inputs))
    with pytest.raises(ValueError, match="optimizer=None"):
        gst.step()


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"conversion": "projection"}, "structures"), ({"layers": ["0"]}, "layers"), (SHIFTING, "schedule")],
)
def test_checkpoint_of_other_settings_is_refused(options, cause):
    with pytest.raises(ValueError, match=f"{cause} must be"):
        build()[2].load_state_dict(saved(build(**options)[2]))


def test_deep_copy_is_independent_and_a_patch_brings_it_up_to_date():
    model, *_ = trio = build(**SHIFTING)
    train(*trio, 5)
    twin, inputs = copy.deepcopy(model), torch.randn(5, 4)
    assert torch.equal(twin(inputs), model(inputs))
    train(*trio, 5)
    assert not torch.equal(twin(inputs), model(inputs))
    apply_patch(twin.state_dict(), encode_patch(twin.state_dict(), model.state_dict()))
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("large", LARGE)
def test_fast_layer_gives_pytorchs_outputs_and_gradients_for_any_batch(large):
    make, shape = LARGE[large]
    model = nn.Sequential(make(), nn.ReLU(inplace=True))
    twin = tie_with_twin(model, layers=["0"])
    assert model[0].transforms
    for batch in [(), (0,), (3,), *([(2, 3)] if len(shape) == 1 else [])]:
        inputs = torch.randn(*batch, *shape, requires_grad=True)
        ours, theirs = model(inputs), twin(inputs)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(side.square().sum(), inputs) for side in (ours, theirs)))
        with torch.no_grad():
            assert torch.equal(model(inputs), ours)


@pytest.mark.parametrize("large", LARGE)
def test_fast_layer_takes_autocast_and_double_and_refuses_what_pytorch_refuses(large):
    make, shape = LARGE[large]
    model, inputs = nn.Sequential(make()), torch.randn(2, *shape)
    twin = tie_with_twin(model, layers=["0"])
    with torch.autocast("cpu"):
        outputs = model(inputs)
        torch.testing.assert_close(outputs, twin(inputs), atol=0.02, rtol=0.02)
    outputs.sum().backward()
    for wrong in (inputs[:, 1:], inputs.double()):
        with pytest.raises(RuntimeError):
            model(wrong)
    torch.testing.assert_close(model.double()(inputs.double()), twin.double()(inputs.double()))


@pytest.mark.parametrize("channels", [8, 64])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_convolution_keeps_the_memory_order_of_its_input(channels, order):
    model = nn.Sequential(nn.Conv2d(channels, channels, 3))
    GST(model, None, layers=["0"])
    assert model(torch.randn(2, channels, 5, 5).contiguous(memory_format=order)).is_contiguous(memory_format=order)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("training", [True, False])
def test_transformer_that_reads_its_layers_weights_gives_the_same_outputs(training):
    layer = nn.TransformerEncoderLayer(256, 2, 512, dropout=0, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).train(training)
    twin = tie_with_twin(model)
    assert set(tied_layers(model)) == {"layers.0.linear1", "layers.0.linear2", "layers.1.linear1"}
    inputs, padding = torch.randn(2, 3, 256), torch.tensor([[False, False, True], [False, False, False]])
    with torch.set_grad_enabled(training):
        for mask in (None, padding):
            torch.testing.assert_close(model(inputs, None, mask), twin(inputs, None, mask))


def test_layers_that_cannot_be_tied_are_left_alone_with_a_reason():
    layers = {
        "groups": nn.Conv2d(8, 8, 3, groups=2),
        "dilation": nn.Conv2d(8, 8, 3, dilation=2),
        "padding_mode": nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect"),
        "subclass": nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)),
        "lazy": nn.LazyLinear(8),
        "hooks": nn.utils.spectral_norm(nn.Linear(8, 8)),
        "shares": nn.Linear(8, 8),
        "frozen": nn.Linear(8, 8).requires_grad_(False),
        "last": nn.Linear(8, 8),
    }
    model = nn.ModuleDict({"embedding": nn.Embedding(8, 8), "plain": nn.Linear(64, 64), **layers})
    model["shares"].weight = model["embedding"].weight
    gst = GST(model, optim.Adam(model.parameters()))
    assert list(tied_layers(model)) == ["plain"]
    for cause, layer in layers.items():
        assert model[cause] is layer
        assert cause in gst.spared[cause]
    with pytest.raises(ValueError, match="'0' cannot be tied: it has groups=2"):
        GST(nn.Sequential(layers["groups"]), None, layers=["0"])


def test_layer_with_two_names_is_replaced_under_both():
    layer = nn.Linear(8, 8)
    model, *_ = build(model=nn.Sequential(layer, layer, nn.Linear(8, 2)))
    assert isinstance(model[0], TiedLayer)
    assert model[1] is model[0]


def test_dtype_bias_mode_and_freezing_are_kept_across_the_shift():
    model = mlp().double().eval()
    model[0] = nn.Linear(4, 32, bias=False, dtype=torch.float64)
    model[2].weight.requires_grad_(False)
    bias = model[2].bias
    train(*build(model=model, layers=["0", "2"], **SHIFTING), 6)
    assert {part.dtype for part in model.parameters()} == {torch.float64}
    assert model[0].bias is None
    assert model[2].bias is bias
    assert (model[0].values.requires_grad, model[2].values.requires_grad, model[2].training) == (True, False, False)


@pytest.mark.parametrize("make", [lambda: nn.Linear(128, 128), lambda: nn.Conv2d(32, 64, 3)])
def test_fresh_values_have_the_spread_of_the_models_own_initialisation(make):
    model = nn.Sequential(make())
    nn.init.normal_(model[0].weight, std=0.3)
    GST(model, None, layers=["0"])
    assert model[0].weight.std().item() == pytest.approx(0.3, rel=0.05)


def test_pretrained_weights_become_their_groups_means():
    model = nn.Sequential(nn.Linear(2, 3))
    model[0].weight.detach().copy_(torch.tensor([[1.0, 2], [3, 4], [6, 9]]))
    GST(model, None, layers=["0"], block=2, pretrained=True)
    assert model[0].weight.tolist() == [[5, 4], [3, 4], [4, 5]]  # rows 0 and 2 form a block; row 1's partner is padding


def test_pretrained_model_is_unchanged_by_blocks_of_one():
    model, inputs = nn.Sequential(nn.Conv2d(3, 5, (2, 3)), nn.Flatten(), nn.Linear(30, 7)), torch.randn(2, 3, 4, 4)
    before = model(inputs)
    GST(model, None, layers=["0", "2"], block=1, pretrained=True)
    torch.testing.assert_close(model(inputs), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": 3}, "block must be one of"),
        ({"conversion": "fold"}, "conversion must be one of"),
        ({"conversion": "projection", "block": 2}, "needs blocks of 4"),
        ({"s_shift": -1}, "s_shift must be a number from 0 to 1"),
        ({"s_shift": 0.9}, "at most max_sparsity=0.8"),
        ({"schedule": "linear"}, "schedule must be"),
        ({"schedule": "cubic"}, "end_step must be"),
        ({"schedule": "cubic", "start_step": 5, "end_step": 5}, "end_step must be a number of at least 6"),
        ({"end_step": 5}, "end_step must be left out"),
        ({"every_steps": 0}, "every_steps must be"),
        ({"every_steps": 2.5}, "every_steps must be a whole number"),
        ({"sparsity_step": 0}, "sparsity_step must be above 0"),
        ({"max_sparsity": 1}, "max_sparsity must be below 1"),
        ({"max_sparsity": "0.5"}, "max_sparsity must be a number"),
        ({"layers": "2"}, "layers must be a list"),
        ({"layers": []}, "layers must be a list"),
        ({"layers": ["2", "1"]}, "'1' names no nn.Linear"),
        ({"optimizer": optim.LBFGS(mlp().parameters())}, "RMSprop, got 'LBFGS'"),
        ({"optimizer": optim.Adam(mlp().parameters())}, "no optimizer that was given trains layer '0'"),
        ({"model": nn.Linear(4, 4)}, "lone layer"),
        ({"model": nn.Sequential(nn.Linear(4, 4))}, "no layer is left to tie"),
        ({"model": {}}, "model must be an nn.Module"),
    ],
)
def test_bad_argument_is_named_and_changes_nothing(options, message):
    model = mlp()
    with pytest.raises(ValueError, match=message):
        GST(**{"model": model, "optimizer": optim.Adam(model.parameters())} | options)
    assert not tied_layers(model)


def test_model_is_not_tied_twice():
    model, optimizer, _ = build()
    with pytest.raises(ValueError, match="already has tied layers"):
        GST(model, optimizer)


@pytest.mark.parametrize("score", [float("nan"), torch.zeros(2), "1"])
def test_score_must_be_one_finite_number(score):
    with pytest.raises(ValueError, match="score must be one finite number"):
        build()[2].step(score)
