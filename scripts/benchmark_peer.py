"""Train a peer's TD3 with a gst-run config, and write its steps per second after the warm-up to summary.json."""

import argparse
import json
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("sb3", "sbx"))
    parser.add_argument("config", type=json.loads, help="a gst-run config as JSON")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    config, algo = args.config, args.config["algo"]
    torch.set_num_threads(config["threads"])
    if args.peer == "sb3":
        from stable_baselines3 import TD3
    else:
        from sbx import TD3

    env = gymnasium.make(config["env"]["id"])
    ones = np.ones(env.action_space.shape)
    model = TD3(
        "MlpPolicy",
        env,
        **{key: algo[key] for key in ("learning_rate", "buffer_size", "batch_size", "tau", "gamma", "policy_delay")},
        learning_starts=algo["warmup_steps"],
        train_freq=1,
        gradient_steps=1,
        action_noise=NormalActionNoise(0 * ones, algo["exploration_noise"] * ones),
        policy_kwargs={"net_arch": algo["hidden_sizes"]},
        seed=config["seed"],
        device="cpu",
    )
    clock = Clock(algo["warmup_steps"] + SETTLING_STEPS)
    model.learn(config["steps"], callback=clock)
    speed = (config["steps"] - clock.start_step) / (time.perf_counter() - clock.started)
    (args.folder / "summary.json").write_text(json.dumps({"steps_per_second": speed}))


if __name__ == "__main__":
    main()
