"""Tasks with known answers. `env.id=toys:NAME` finds them."""

import os
import signal

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Shows [episode's tag, steps taken] and pays the action it was given, which must lie in [2, 6]."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(2, 6, (1,), np.float32)

    def __init__(self, terminate_at=None, nan_after=None):
        self.terminate_at, self.nan_after = terminate_at, nan_after
        self.state = np.zeros(2)  # one array, reused, as some real tasks do
        self.total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = self.np_random.random(), 0
        return self.state, {}

    def step(self, action, check=True):
        assert not check or self.action_space.contains(action)
        self.state[1] += 1
        self.total_steps += 1
        reward = np.nan if self.nan_after and self.total_steps > self.nan_after else float(action[0])
        return self.state, reward, self.state[1] == self.terminate_at, False, {}


class Constant(Counter):
    """Pays 1 in a state that never changes, so Q = 1 / (1 − γ) if only a time limit ends episodes."""

    def step(self, action):
        _, _, terminated, _, _ = super().step(action)
        return np.zeros(2), 1.0, terminated, False, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2), {}


class Nested(gymnasium.Env):
    observation_space = spaces.Dict({"a": spaces.Box(0, 1, (2, 2)), "b": spaces.Discrete(3)})
    action_space = spaces.Box(-1, 3, (2, 3), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"a": np.full((2, 2), 0.5, np.float32), "b": 1}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], float(action.sum()), False, False, {}


class Drifting(Counter):
    """Its reward depends on earlier episodes, which no replay of the latest one brings back."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.total_steps, *rest


class Fragile(Counter):
    """Takes its whole process down at a given step."""

    def __init__(self, crash_at=None):
        super().__init__()
        self.crash_at = crash_at

    def step(self, action):
        if self.total_steps == self.crash_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


class Doors(Counter):
    """Has the choices 3, 4 and 5, and pays the one that it was given."""

    action_space = spaces.Discrete(3, start=3)

    def step(self, action):
        assert self.action_space.contains(action)
        observation, _, *rest = Counter.step(self, np.array([action], np.float32), check=False)
        return observation, float(action), *rest


class Lamps(gymnasium.Env):
    """An image whose left or right half is lit. Naming that half pays 1."""

    observation_space = spaces.Box(0, 255, (36, 40, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit, image = self.np_random.integers(2), self.np_random.integers(0, 50, (36, 40, 3), np.uint8)
        image[:, 20 * self.lit : 20 * self.lit + 20] += 200
        return image, {}

    def step(self, action):
        reward = float(np.all(action == self.lit))
        return self.reset()[0], reward, False, False, {}


class Signpost(Lamps):
    """Beside two images, of which the second is lit, a number says whether to name the lit half, or to pass."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        {
            "blank": spaces.Box(0, 255, (1, 36, 36), np.uint8),
            "hint": spaces.Box(500, 600),
            "lamps": Lamps.observation_space,
        }
    )

    def reset(self, *, seed=None, options=None):
        image, _ = super().reset(seed=seed)
        passes = self.np_random.random() < 0.3
        self.lit = 2 if passes else self.lit
        return {
            "blank": np.zeros((1, 36, 36), np.uint8),
            "hint": np.float32([500 + 100 * passes]),
            "lamps": image,
        }, {}


class Sign(gymnasium.Env):
    """Shows offset + scale·x, for x from −1 to 1. Naming the sign of x pays 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, offset=0.0, scale=1.0, dtype="float64"):
        self.offset, self.scale = offset, scale
        self.observation_space = spaces.Box(-(2**62), 2**62, (2,), np.dtype(dtype))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        kind = self.observation_space.dtype
        return np.array([self.offset, 1], kind) + np.array([self.scale * self.x, 0], kind), {}

    def step(self, action):
        reward = float(action == (self.x > 0))
        return self.reset()[0], reward, False, False, {}


class Dimmers(Lamps):
    action_space = spaces.Box(0, 1, (1,), np.float32)


class Switches(Counter):
    action_space = spaces.MultiBinary(3)


class Unbounded(Counter):
    action_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)


class Odd(Constant):
    """Pays `slope` times its steps so far, and `prize` when it terminates. It has no time limit."""

    def __init__(self, terminate_at=None, slope=0, prize=0, shows=None, at=None, bound=6):
        super().__init__(terminate_at)
        self.slope, self.prize, self.shows, self.at = slope, prize, shows, at
        self.action_space = spaces.Box(-bound, bound, (1,), np.float32)

    def step(self, action):
        Counter.step(self, action)
        ended = self.state[1] == self.terminate_at
        observation = np.array([0, float(self.shows) if self.total_steps == self.at else 0])
        return observation, self.slope * self.total_steps + self.prize * ended, ended, False, {}


gymnasium.register("Odd-v0", Odd, disable_env_checker=True)
for task in (Counter, Constant, Nested, Drifting, Fragile, Doors, Lamps, Signpost, Sign, Dimmers, Switches, Unbounded):
    gymnasium.register(f"{task.__name__}-v0", task, max_episode_steps=5, disable_env_checker=True)
gymnasium.register("Endless-v0", Counter, disable_env_checker=True)
