"""The return of uniformly random actions, on the episodes that a run is evaluated on.

Usage: python scripts/score_random.py env=vizdoom [eval.episodes=100 seed=0 …]
"""

import contextlib
import json
import statistics
import sys

from gst_cli.base import seeding
from gst_cli.config import compose


def main() -> None:
    config, returns = compose.load(*sys.argv[1:]), []
    seeds = seeding.generator(config.seed, seeding.Source.EVALUATION)
    with contextlib.closing(config.env.make(evaluating=True).env) as env:
        env.action_space.seed(config.seed)
        for _ in range(config.eval.episodes):
            env.reset(seed=seeding.draw_seed(seeds))
            total, ends = 0.0, [False]
            while not any(ends):
                _, reward, *ends, _ = env.step(env.action_space.sample())
                total += float(reward)
            returns.append(total)
    print(json.dumps({"mean_return": statistics.fmean(returns), "std_return": statistics.pstdev(returns)}))


if __name__ == "__main__":
    main()
