"""A peer for benchmark_speed.py: RLtools' TD3, which compiles C++ at its first use, and must not meet PyTorch."""

import json
import sys
import time
from pathlib import Path

import gymnasium
import rltools

SETTLING_STEPS = 20


def steps_per_second(config: dict) -> float:
    def make() -> gymnasium.Env:
        env = gymnasium.wrappers.RescaleAction(gymnasium.make(config["env"]["id"]), -1.0, 1.0)
        env.reset(seed=config["seed"])
        return env

    algo = config["algo"]
    (width,) = set(algo["hidden_sizes"])
    each = {"BATCH_SIZE": algo["batch_size"], "HIDDEN_DIM": width, "NUM_LAYERS": len(algo["hidden_sizes"]) + 1}
    state = rltools.TD3(
        make,
        interface_name=config["env"]["id"].replace("-", "_"),
        enable_evaluation=False,
        **{f"{network}_{name}": value for network in ("ACTOR", "CRITIC") for name, value in each.items()},
        N_WARMUP_STEPS=algo["warmup_steps"],
        STEP_LIMIT=config["steps"],
        OPTIMIZER_ALPHA=algo["learning_rate"],
    ).State(config["seed"])
    first = algo["warmup_steps"] + SETTLING_STEPS
    for step in range(config["steps"]):
        if step == first:
            started = time.perf_counter()
        state.step()
    return (config["steps"] - first) / (time.perf_counter() - started)


if __name__ == "__main__":
    speed = steps_per_second(json.loads(sys.argv[1]))
    Path(sys.argv[2], "summary.json").write_text(json.dumps({"steps_per_second": speed}))
