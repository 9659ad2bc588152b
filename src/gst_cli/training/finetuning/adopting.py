"""Give a new learner all that its source has and that still holds: weights, statistics, and how far it was pruned."""

from typing import Any, NamedTuple

import numpy as np
import torch

from gst_cli.algos.base import Learner
from gst_cli.algos.grpo import language
from gst_cli.algos.grpo.config import GRPOConfig
from gst_cli.base import seeding
from gst_cli.base.errors import notify
from gst_cli.compress import pruning
from gst_cli.compress.compressor import Compressor
from gst_cli.compress.layers import covered_layers, tied_layers
from gst_cli.config.schema import Config
from gst_cli.nets.network import Network
from gst_cli.policy.normalizer import EPSILON
from gst_cli.runs import identity
from gst_cli.training.finetuning import imitation, source, transfer
from gst_cli.training.finetuning.source import Source
from gst_cli.training.setups.base import acting_dtype

# The least steps and policy updates over which the actor eases in: if the critics know the task, and if they do not.
_SETTLING, _RELEARNING = (3000, 2), (10_000, 8)
_ACTION_NOISE = 0.3  # for a critic's examples: the actor learns from its slope there
_LEAST_OBSERVATIONS = 10_000  # that the source's statistics count for
_REWARD_SCALES = ("values", "scaler")  # in a learner's state
_DEFINING_VALUES = ("env.", "algo.name", "algo.gamma", "algo.normalize_rewards")


class Adoption(NamedTuple):
    ease_steps: int
    compressor: dict[str, Any]  # its state, where that is not a new run's


def _values_same(config: Config, trained: Config | None) -> bool:
    """Whether the source's critics estimate what this run's are to."""

    def defining(run: Config) -> dict[str, Any]:
        settings = identity.effective(identity.settings_of(run))
        return {key: value for key, value in settings.items() if key.startswith(_DEFINING_VALUES)}

    return trained is not None and defining(trained) == defining(config)


def _counterparts(learner: Learner, given: Source) -> dict[str, Any]:
    """The trained network for each trainee that has one. The actor's parts go by their place, the rest by name."""
    actor = {part: getattr(given.actor, name) for name, part in learner.actor.named_children()}
    others = {name: trainee.network for name, trainee in given.learner.trainees.items()} if given.learner else {}
    found = {}
    for name, trainee in learner.trainees.items():
        if trainee.network in actor:
            found[name] = actor[trainee.network]
        elif name in others and source.outline(others[name]) == source.outline(trainee.network):
            found[name] = others[name]
    return found


def _take_statistics(config: Config, learner: Learner, given: Source, *, with_rewards: bool) -> None:
    """A learner writes its normaliser from running sums, so those must be the source's too."""
    own, state = learner.state_dict(), {}
    if (normalizer := given.actor.normalizer) is not None:
        learner.actor.normalizer.load_state_dict(normalizer.state_dict())
        count = max(given.steps, _LEAST_OBSERVATIONS, 10 * config.warmup_steps)  # which must not outweigh them
        mean, scale = (tensor.double().numpy() for tensor in (normalizer.mean, normalizer.scale))
        state["moments"] = {"count": count, "mean": mean, "squares": count * np.maximum(scale**-2 - EPSILON, 0)}
    for name, scaler in given.learner.state_dict().items() if given.learner and with_rewards else ():
        if name in _REWARD_SCALES:
            state[name] = {key: value for key, value in scaler.items() if key != "sums"}  # those are of open episodes
    learner.load_state_dict({name: value for name, value in state.items() if name in own})


def _starts_shifted(config: Config, learner: Learner, given: Source) -> bool:
    """A source that is as sparse as `s_shift` must not be tied tighter only to be loosened again."""
    if config.gst.s_shift >= 1 or not any(trainee.plan.shifts for trainee in learner.trainees.values()):
        return False
    theirs = tied_layers(given.actor)
    sparsity = transfer.zero_share([theirs[name] for name in covered_layers(learner.actor)])
    return min(sparsity, config.gst.ceiling) >= config.gst.s_shift - 1e-9


def _schedule(config: Config, learner: Learner) -> dict[str, Any]:
    """Pruning by reward goes on from the least pruned layer."""
    if not config.gst.prunes or config.gst.prune.schedule != "reward":
        return {}
    reached = [
        pruning.pruned_entries(layer) / layer.entries / trainee.plan.depth
        for trainee in learner.trainees.values()
        for layer in covered_layers(trainee.network).values()
        if trainee.plan.depth
    ]
    return {"schedule": {"raises": int(min(reached, default=0) / config.gst.prune.step + 1e-6)}}


def _imitate(config: Config, given: Source, pairs: list[tuple[Network, Network]]) -> None:
    observations, actions = imitation.gather(config, given.actor)
    observations, random = given.actor.normalize(observations), seeding.generator(config.seed, seeding.Source.UPDATE, 1)
    for network, trained in pairs:
        inputs = observations
        if network.description.input_size > observations.shape[1]:  # it judges actions
            noise = _ACTION_NOISE * random.standard_normal(actions.shape, np.float32)
            inputs = np.hstack([observations, (actions + noise).clip(-1, 1)])
        imitation.imitate(network, trained, inputs, config.finetune.imitation_updates, random)


def _ease_steps(config: Config, *, is_settled: bool) -> int:
    steps = config.finetune.ease_steps
    if steps is None:
        least, updates = _SETTLING if is_settled else _RELEARNING
        steps = max(least, updates * config.steps_per_update) * (config.algo.task_kind == "control")
    if config.warmup_steps < config.steps < config.warmup_steps + steps // 2:
        notify(f"steps={config.steps} ends early in finetune.ease_steps={steps}, so the actor changes little")
    return steps


@torch.no_grad()
def _adopt_language_model(config: Config, algo: GRPOConfig, learner: Learner) -> None:
    weights = source.language_model(config, learner.actor)
    for name, parameter in learner.actor.named_parameters():
        parameter.copy_(weights[name])
    if algo.dither and acting_dtype(config.sync) == torch.bfloat16:
        language.dither(learner.actor, seeding.generator(config.seed, seeding.Source.INITIALISATION))


def adopt(config: Config, learner: Learner) -> Adoption:
    """Before the learner's first update, and before anything else has seen its weights."""
    if isinstance(config.algo, GRPOConfig):
        _adopt_language_model(config, config.algo, learner)
        return Adoption(0, {})
    given, trainees = source.read(config), learner.trainees
    shifted = _starts_shifted(config, learner, given) and Compressor(trainees.values(), None, 0).shift_step == 0
    found = _counterparts(learner, given)
    changed = [name for name, trained in found.items() if not transfer.take(trainees[name].network, trained)]
    for name in found if config.gst.prunes else ():
        transfer.keep_pruned(trainees[name], config.gst.ceiling)
    knows_task = len(found) == len(trainees) and _values_same(config, given.config)
    _take_statistics(config, learner, given, with_rewards=knows_task)

    fresh = [name for name in trainees if name not in found]
    notify(f"init gives {', '.join(found)}, of step {given.steps:,}" + f"; new are {', '.join(fresh)}" * bool(fresh))
    if given.config and given.config.algo.acts_on_values != config.algo.acts_on_values:
        notify("DQN's outputs are values and other algorithms' are logits, so training will soon undo init's policy")
    if changed and config.finetune.imitation_updates:
        notify(f"this run ties {', '.join(changed)} otherwise than init does, and first fits them to its outputs")
        _imitate(config, given, [(trainees[name].network, found[name]) for name in changed])
    for name in found:
        trainees[name].renew_target()
    compressor = _schedule(config, learner) | ({"shift_step": 0} if shifted else {})
    return Adoption(_ease_steps(config, is_settled=knows_task and not changed), compressor)
