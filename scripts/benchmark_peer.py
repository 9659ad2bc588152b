"""Train a peer with a gst-run config, and write its steps per second after the warm-up to summary.json."""

import argparse
import importlib
import json
import time
from pathlib import Path

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

# The clock starts this long after the first update, so that JAX's compilation is not counted against SBX.
SETTLING_STEPS = 20


class Clock(BaseCallback):
    def __init__(self, start_step: int) -> None:
        super().__init__()
        self.start_step = start_step
        self.started = 0.0

    def _on_step(self) -> bool:
        if self.num_timesteps == self.start_step + 1:  # called between a step and its update
            self.started = time.perf_counter()
        return True


def time_off_policy(peer: str, config: dict) -> float:
    env, algo = gymnasium.make(config["env"]["id"]), config["algo"]
    ones = np.ones(env.action_space.shape)
    own = {}
    if algo["name"] == "td3":
        own = {
            "policy_delay": algo["policy_delay"],
            "action_noise": NormalActionNoise(0 * ones, algo["exploration_noise"] * ones),
        }
    model = getattr(importlib.import_module(peer), algo["name"].upper())(
        "MlpPolicy",
        env,
        **{key: algo[key] for key in ("learning_rate", "buffer_size", "batch_size", "tau", "gamma")},
        **own,
        learning_starts=algo["warmup_steps"],
        train_freq=1,
        gradient_steps=1,
        policy_kwargs={"net_arch": algo["hidden_sizes"]},
        seed=config["seed"],
        device="cpu",
    )
    clock = Clock(algo["warmup_steps"] + SETTLING_STEPS)
    model.learn(config["steps"], callback=clock)
    return (config["steps"] - clock.start_step) / (time.perf_counter() - clock.started)


def on_policy_model(config: dict):
    """Stable-Baselines3's A2C or PPO, with the same networks, optimiser, preprocessing and normalisation."""
    algo, env_id, seed = config["algo"], config["env"]["id"], config["seed"]
    if env_id.startswith("ALE/"):
        game = f"ale_py:{env_id.removeprefix('ALE/').removesuffix('-v5')}NoFrameskip-v4"
        env, policy = VecFrameStack(make_atari_env(game, algo["envs"], seed), 4), "CnnPolicy"
        network = {"features_extractor_kwargs": {"features_dim": algo["hidden_sizes"][0]}}
    else:
        scaled = {"norm_obs": algo["normalize_observations"], "norm_reward": algo["normalize_rewards"]}
        env, policy = VecNormalize(make_vec_env(env_id, algo["envs"], seed), **scaled), "MlpPolicy"
        network = {"net_arch": algo["hidden_sizes"], "activation_fn": torch.nn.ReLU}
        network["log_std_init"] = algo["initial_log_std"]
    shared = {key: algo[key] for key in ("learning_rate", "gamma", "gae_lambda", "max_grad_norm")}
    shared |= {"n_steps": algo["rollout_steps"], "ent_coef": algo["entropy_weight"], "vf_coef": algo["value_weight"]}
    if algo["name"] == "a2c":
        network |= {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
        return stable_baselines3.A2C(policy, env, policy_kwargs=network, seed=seed, device="cpu", **shared)
    shared |= {"batch_size": algo["batch_size"], "n_epochs": algo["epochs"], "clip_range": algo["clip"]}
    return stable_baselines3.PPO(policy, env, policy_kwargs=network, seed=seed, device="cpu", **shared)


def time_on_policy(config: dict) -> float:
    model = on_policy_model(config)
    model.learn(1)  # one rollout, so that the first resets and calls are not counted against the peer
    started, before = time.perf_counter(), model.num_timesteps
    model.learn(config["steps"], reset_num_timesteps=False)
    return (model.num_timesteps - before) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("stable_baselines3", "sbx"))
    parser.add_argument("config", type=json.loads, help="a gst-run config as JSON")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(args.config["threads"])
    replays = args.config["algo"]["name"] in ("td3", "sac")
    speed = time_off_policy(args.peer, args.config) if replays else time_on_policy(args.config)
    (args.folder / "summary.json").write_text(json.dumps({"steps_per_second": speed}))


if __name__ == "__main__":
    main()
