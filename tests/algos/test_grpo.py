"""On a tiny random language model."""

import copy
import json
import shutil
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import tiny_model
from gst_cli.algos.grpo import language
from gst_cli.algos.grpo import learner as grpo
from gst_cli.base.errors import InputError
from gst_cli.base.signals import StopRequest
from gst_cli.config import checks, compose
from gst_cli.tasks import arithmetic
from gst_cli.training import run
from gst_cli.training.experiment import Experiment
from harness import FAULTS, advance, gst_run, outcome, resume, rows, summary


@pytest.fixture(scope="module", params=["Llama", "GPT2"])
def model(request, tmp_path_factory):
    return tiny_model.save(tmp_path_factory.mktemp("model"), request.param)


@pytest.fixture
def _easy_sums(monkeypatch):
    """A reward that a random model sometimes earns."""
    monkeypatch.setattr(arithmetic, "reward", lambda problem, completion: float(completion.startswith("7")))


def config(model, *words):
    return compose.load("env=arithmetic", f"algo.model={model}", "eval.episodes=8", *words)


def test_reward_checks_the_whole_first_number():
    (problem,) = arithmetic.draw(np.random.default_rng(0), 1)
    answer = sum(map(int, problem.prompt.splitlines()[1].rstrip("=").split("+")))
    texts = (f"{answer}", f" {answer}\n", f"{answer}0", f"{answer + 1}", f"={answer}", "")
    assert [arithmetic.reward(problem, text) for text in texts] == [1, 1, 0, 0, 0, 0]


def test_advantages_and_the_clipped_objective_by_hand():
    advantages = grpo.group_advantages(np.array([[1.0, 0, 0, 1], [1, 1, 1, 1]]))
    np.testing.assert_allclose(advantages, [[1, -1, -1, 1], [0, 0, 0, 0]], atol=1e-5)
    ratios, signs = torch.tensor([1.5, 1.5, 0.5, 0.5]), torch.tensor([1.0, -1, 1, -1])
    assert grpo.clipped_objective(ratios.log(), signs, 0.2).tolist() == pytest.approx([1.2, -1.5, 0.5, -0.8])


def test_dither_keeps_the_published_weights_and_lets_them_follow_small_steps():
    layer = torch.nn.Linear(1000, 1000).bfloat16().float().requires_grad_(False)
    layer.weight[0] = 0
    stored = layer.weight.clone()
    language.dither(layer, np.random.default_rng(0))
    assert torch.equal(layer.weight.bfloat16().float(), stored)
    assert not layer.weight[0].any()
    followed = [((weights + 3e-6).bfloat16() - stored).mean().item() / 3e-6 for weights in (stored, layer.weight)]
    assert followed == [pytest.approx(0, abs=0.1), pytest.approx(1, abs=0.05)]


def test_padding_and_repeated_rows_change_no_probability(model):
    network, tokenizer = language.load("AutoModelForCausalLM", model), language.load("AutoTokenizer", model)
    prompts = ["1+2=", "10+20+30=", "1+2="]
    ours = language.next_token_log_probs(network, language.encode(tokenizer, prompts), 2)
    for prompt, row in zip(prompts, ours, strict=True):
        alone = network(torch.tensor([tokenizer(prompt)["input_ids"]])).logits[0, -2:].log_softmax(-1)
        torch.testing.assert_close(row, alone)


@pytest.mark.usefixtures("_easy_sums")
def test_on_policy_gradient_is_reinforce_with_the_groups_baseline(model):
    trial = Experiment(config(model, "sync=none", "algo.group_size=16"))
    samples, reference, taken = trial.workers.collect(), copy.deepcopy(trial.learner.actor), []
    trial.learner.trainees["model"].optimizer.step = taken.extend
    assert trial.learner.update(samples)["gradient_density"] > 0.5

    tokens = torch.from_numpy(samples.tokens)
    log_probs = reference(tokens).logits[:, -3:-1].log_softmax(-1).gather(2, tokens[:, -2:, None])[..., 0]
    np.testing.assert_allclose(samples.log_probs, log_probs.detach(), atol=1e-5)
    (-torch.from_numpy(grpo.group_advantages(samples.rewards)).view(-1, 1) * log_probs).mean().backward()
    torch.testing.assert_close(taken, [parameter.grad for parameter in reference.parameters()], atol=1e-5, rtol=1e-3)


@pytest.mark.usefixtures("_easy_sums")
def test_reward_rises_and_the_bf16_copy_is_what_acts_and_is_saved(model, tmp_path):
    run.train(config(model, "algo.learning_rate=1e-2"), tmp_path, StopRequest())
    logged = rows(tmp_path)
    assert float(logged[1]["episode_return"]) < 0.3 < 0.9 < summary(tmp_path)["final_return"]
    assert [int(row["step"]) for row in logged if row["unchanged_after_32"] != "nan"] == list(range(32, 41))
    assert {tensor.dtype for tensor in safetensors.torch.load_file(tmp_path / "policy.safetensors").values()} == {
        torch.bfloat16
    }


@pytest.mark.usefixtures("_easy_sums")
def test_unchanged_share_is_counted_on_the_workers_weights(model):
    trial, held = Experiment(config(model, "algo.learning_rate=1e-5")), []
    trial.syncing.start()
    for steps in (0, 24, 7, 1):
        worker = advance(trial, steps, trial.drift).workers.members[0]
        held.append(torch.cat([parameter.detach().flatten() for parameter in worker.actor.parameters()]))
    assert torch.equal(held[-1], held[-1].bfloat16().float())
    expected = [(earlier == held[-1]).float().mean().item() for earlier in reversed(held[:-1])]
    assert list(trial.drift.metrics().values()) == pytest.approx(expected)
    assert 1 > expected[0] > expected[1] > expected[2]


@pytest.mark.usefixtures("_easy_sums")
def test_resume_is_exact(model, tmp_path):
    for name, steps in (("long", 12), ("short", 5)):
        (tmp_path / name).mkdir()
        words = f"steps={steps}", "workers=2", "eval.every_steps=5", "algo.learning_rate=1e-3", *FAULTS
        run.train(config(model, *words), tmp_path / name, StopRequest())
    resume(tmp_path / "short", "steps=12")
    assert outcome(tmp_path / "short") == outcome(tmp_path / "long")


def test_command_warns_when_there_is_no_gradient(model, tmp_path):
    words = "env=arithmetic", "algo=grpo", f"algo.model={model}", "algo.new_tokens=1", "steps=1"  # too few to answer
    result = gst_run(*words, "hydra.run.dir=.", cwd=tmp_path)
    assert result.returncode == 0
    assert "step 1 has no gradient" in result.stderr
    assert (rows(tmp_path)[1]["gradient_density"], rows(tmp_path)[1]["unchanged_after_1"]) == ("0.0", "1.0")


@pytest.mark.parametrize(
    ("word", "message"), [("algo.new_tokens=18", "leaves 17"), ("algo.prompts=1e12", "smaller batch")]
)
def test_batch_that_cannot_fit_is_refused(model, word, message):
    with pytest.raises(InputError, match=message):
        checks.check_feasible(config(model, word))


def test_model_folder_is_remembered_by_its_full_path(model, monkeypatch):
    monkeypatch.chdir(model.parent)
    assert config(model.name).algo.model == str(model)


def test_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match="-m pip install transformers"):
        checks.check_feasible(compose.load("env=arithmetic"))


@pytest.mark.parametrize(
    ("kind", "vocabulary", "message"),
    [
        ("LlamaModel", 13, "no weights for lm_head"),
        ("LlamaForCausalLM", 10, "10 embeddings, but its tokenizer gives the id 12"),
        ("BertLMHeadModel", 13, "reads ahead"),
    ],
)
def test_model_that_would_train_wrongly_is_refused(model, tmp_path, kind, vocabulary, message):
    folder, build = shutil.copytree(model, tmp_path / "model"), getattr(transformers, kind)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    build(build.config_class(**sizes, vocab_size=vocabulary)).save_pretrained(folder)

    def start():
        checks.check_feasible(config(folder))
        Experiment(config(folder))

    with pytest.raises(InputError, match=message):
        start()


@pytest.mark.parametrize("kind", ["t5", "unheard_of"])
def test_models_own_code_is_neither_offered_nor_run(tmp_path, monkeypatch, kind):
    """transformers knows T5's config, but has no causal model for it."""
    classes = {"AutoConfig": "own.Config"} if kind == "unheard_of" else {}
    settings = {"model_type": kind, "auto_map": classes | {"AutoModelForCausalLM": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    questions = []
    monkeypatch.setattr("builtins.input", lambda question: questions.append(question) or "y")
    with pytest.raises(InputError, match="code"):
        language.dimensions(str(tmp_path), ["1+1="])
    assert (questions, (tmp_path / "ran").exists()) == ([], False)
