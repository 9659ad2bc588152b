"""A resume replays one episode in a new engine, so nothing may be left over from those before."""

import contextlib

import numpy as np

from gst_cli.tasks.doom import Doom
from suites import needs


def played(game, seed):
    random = np.random.default_rng(seed)
    stacks = [game.reset(seed=seed)[0]]
    for _ in range(random.integers(1, 25)):
        stack, _, terminated, *_ = game.step(random.integers(game.action_space.n))
        stacks.append(stack)
        if terminated:
            break
    return np.array(stacks).tobytes()


@needs("vizdoom", "vizdoom")
def test_doom_episodes_are_the_same_in_any_order():
    seeds = range(15, 21)
    with contextlib.closing(Doom("vizdoom/basic")) as game:
        forwards = {seed: played(game, seed) for seed in seeds}
        assert [seed for seed in reversed(seeds) if played(game, seed) != forwards[seed]] == []
