"""A model under GST with PyTorch's and transformers' own tools. Plain layers give the expected values."""

import copy
import io

import onnxruntime
import pytest
import torch
import transformers
from torch import nn, optim
from torch.nn.utils import prune
from torch.optim import swa_utils

from gst_cli.compress import GST
from gst_cli.compress.layers import tied_layers

# The shift comes at step 4.
SHIFTING = {"schedule": "cubic", "end_step": 10, "every_steps": 2, "max_sparsity": 0.6, "s_shift": 0.4}
IMAGES = torch.linspace(-9, 9, 4 * 3 * 4 * 5).view(4, 3, 4, 5).sin()


def network():
    convolution = nn.Conv2d(3, 6, (2, 3), stride=(2, 1), padding=(0, 1))
    return nn.Sequential(convolution, nn.BatchNorm2d(6), nn.Flatten(), nn.Linear(60, 13), nn.Tanh(), nn.Linear(13, 2))


def build(model=None, **options):
    model = model or network()
    optimizer = optim.Adam(model.parameters(), 0.01)
    return model, optimizer, GST(model, optimizer, layers=["0", "3"], **options)


def train(model, optimizer, gst, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        model(IMAGES).square().mean().backward()
        optimizer.step()
        if gst:
            gst.step()


def test_dense_copy_has_plain_layers_and_leaves_the_model_and_the_generator_alone():
    model, _, gst = trio = build(**SHIFTING)
    train(*trio, 6)
    model[3].values.requires_grad_(False)
    prune.l1_unstructured(model.eval()[5], "weight", 0.5)
    before = torch.get_rng_state()
    dense = gst.to_dense()
    assert torch.equal(torch.get_rng_state(), before)
    assert list(map(type, dense)) == list(map(type, network()))
    assert (dense[0].weight.requires_grad, dense[3].weight.requires_grad, dense[3].training) == (True, False, False)
    torch.testing.assert_close(dense(IMAGES), model(IMAGES))
    assert set(tied_layers(model)) == {"0", "3"}
    assert not set(map(id, dense.parameters())) & set(map(id, model.parameters()))


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("conversion", ["auto", "release", "block4_friendly_block2"])
def test_running_average_across_the_shift_is_the_mean_of_the_weights(conversion, use_buffers):
    model, _, gst = trio = build(conversion=conversion, **SHIFTING)
    average, seen = swa_utils.AveragedModel(model, use_buffers=use_buffers), []
    for _ in range(6):
        train(*trio, 1)
        average.update_parameters(model)
        seen.append([model[place].weight.detach().clone() for place in (0, 3)])
    dense = gst.to_dense(average.module)
    for place, weights in zip((0, 3), zip(*seen, strict=True), strict=True):
        torch.testing.assert_close(dense[place].weight, torch.stack(weights).mean(0))


@pytest.mark.parametrize("conversion", ["auto", "projection"])
def test_snapshot_keeps_its_weights_across_the_shift(conversion):
    model, *_ = trio = build(conversion=conversion, **SHIFTING)
    snapshot, weight = copy.deepcopy(model), model[3].weight.detach().clone()
    train(*trio, 5)
    assert torch.equal(snapshot[3].weight, weight)


def test_copy_that_is_trained_by_itself_keeps_its_shape_and_its_zeros():
    model, *_ = trio = build(**SHIFTING)
    train(*trio, 2)
    twin = copy.deepcopy(model)
    own, zeros = (twin, optim.Adam(twin.parameters()), None), twin[3].weight == 0
    train(*own, 1)
    train(*trio, 3)
    train(*own, 1)
    assert zeros.any()
    assert torch.equal(twin[3].weight == 0, zeros)


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_a_file])
def test_whole_training_can_be_copied_and_goes_on_bit_for_bit(duplicate):
    trio = build(**SHIFTING)
    train(*trio, 3)
    twin = duplicate(trio)
    train(*trio, 5)
    train(*twin, 5)
    torch.testing.assert_close(twin[0].state_dict(), trio[0].state_dict(), rtol=0, atol=0)
    assert {"3.values", "3.mask"} < set(twin[0].state_dict())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("block", [1, 4])
def test_onnx_export_gives_the_same_outputs(block):
    model, file = build(block=block)[0].eval(), io.BytesIO()
    torch.onnx.export(model, (IMAGES,), file, input_names=["images"], dynamo=False)
    (outputs,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"images": IMAGES.numpy()})
    torch.testing.assert_close(torch.tensor(outputs), model(IMAGES))


def test_large_layer_works_under_vmap_and_fx():
    model, inputs = nn.Sequential(nn.Linear(300, 300)), torch.randn(2, 300)
    expected = GST(model, None, layers=["0"]).to_dense()(inputs)
    torch.testing.assert_close(torch.vmap(model)(inputs), expected)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(inputs), expected)


@pytest.mark.parametrize("keeps_hook", [False, True])
def test_weights_that_were_already_pruned_stay_zero(keeps_hook):
    model = network()
    cut = prune.l1_unstructured(model[3], "weight", 390).weight_mask == 0
    if not keeps_hook:
        prune.remove(model[3], "weight")
    nn.init.zeros_(model[0].weight)  # initialised so, and free to grow
    _, _, gst = trio = build(model, pretrained=True, block=1)
    train(*trio, 3)
    assert torch.equal(model[3].weight == 0, cut)
    assert gst.sparsity == 390 / (780 + 108)
    assert model[0].weight.any()


def test_every_layer_that_stays_dense_is_listed():
    others = {"LSTM": nn.LSTM(4, 4), "Embedding": nn.Embedding(4, 4), "Conv1d": nn.Conv1d(4, 4, 3)}
    others["MultiheadAttention"] = nn.MultiheadAttention(4, 1)
    model = nn.ModuleDict({**others, "norm": nn.LayerNorm(4), "tied": nn.Linear(4, 4)})
    with pytest.raises(ValueError, match="'LSTM' cannot be tied"):
        GST(model, None, layers=["LSTM"])
    spared = GST(model, None, layers=["tied"]).spared
    assert set(spared) == {*others, "MultiheadAttention.out_proj"}
    assert all(kind in spared[kind] for kind in others)


def test_gpt2_is_covered_unchanged_and_reloads_from_either_form(tmp_path):
    sizes = {"vocab_size": 13, "n_embd": 8, "n_layer": 3, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    model, tokens = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval(), torch.randint(13, (2, 5))
    expected, weight = model(tokens).logits, model.transformer.h[0].mlp.c_fc.weight
    gst = GST(model, None, block=1, pretrained=True)
    assert len(tied_layers(model)) == 3 * 4
    assert torch.equal(model.transformer.h[0].mlp.c_fc.weight, weight)
    for name, form in {"dense": gst.to_dense(), "tied": copy.deepcopy(model)}.items():
        torch.testing.assert_close(form(tokens).logits, expected)
        form.save_pretrained(tmp_path / name)
        assert torch.equal(type(model).from_pretrained(tmp_path / name)(tokens).logits, expected)
