"""An algorithm on a Gymnasium task, as a run's setup."""

import dataclasses

import numpy as np

from gst_cli.algos.base import Transition
from gst_cli.algos.config import ControlConfig
from gst_cli.base import seeding
from gst_cli.base.errors import notify
from gst_cli.base.seeding import Source
from gst_cli.config.schema import Config
from gst_cli.policy import file as policy_file
from gst_cli.policy.actor import Actor
from gst_cli.tasks.recording import RecordedTask
from gst_cli.training.progress import Progress
from gst_cli.training.scoring import Scores, play
from gst_cli.training.setups.base import Setup, hire, origin, policy_bytes
from gst_cli.training.workers.local import ActingCopy


def _for_trained(algo: ControlConfig) -> ControlConfig:
    """The settings by which a trained policy explores. It takes over from random actions halfway through the warm-up.

    Without any of those, a critic never sees what other actions cost, and leads the actor astray.
    """
    changes = {"warmup_steps": algo.idle_steps // 2, "epsilon_steps": 1}
    return dataclasses.replace(algo, **{key: value for key, value in changes.items() if hasattr(algo, key)})  # type: ignore[arg-type]


class ControlWorker(ActingCopy):
    """Steps its environments side by side, with one pass of the network for all of them."""

    saved = ("_explorer", "_seeds", "_tasks", "episodes_restarted")

    def __init__(self, config: Config, number: int) -> None:
        super().__init__(config.fast_path)
        algo = config.algo
        assert isinstance(algo, ControlConfig)
        envs = algo.envs_per_worker
        self._first_stream = number * envs
        self._tasks = [RecordedTask(config.env.make()) for _ in range(envs)]
        algo = _for_trained(algo) if config.init else algo
        self._explorer = algo.explorer(self._tasks[0].task.spaces, config.context, number)
        self._seeds = seeding.generator(config.seed, Source.ENVIRONMENT, number)

    def collect(self) -> list[Transition]:
        starts = [task.observation is None for task in self._tasks]
        observations = [
            task.reset(seeding.draw_seed(self._seeds)) if task.observation is None else task.observation
            for task in self._tasks
        ]
        actions, log_probs = self._explorer.act(self.actor, np.array(observations))
        transitions = []
        for n, task in enumerate(self._tasks):
            action = actions[n, ...]
            following, reward, terminated, truncated, learning_reward, life_lost = task.step(action)
            step = observations[n], action, reward, following, terminated, truncated, starts[n], self._first_stream + n
            transitions.append(Transition(*step, log_probs[n] if log_probs else None, learning_reward, life_lost))
        return transitions

    def abandon_episodes(self) -> None:
        for task in self._tasks:
            task.abandon()
        self.episodes_restarted += len(self._tasks)

    def close(self) -> None:
        for task in self._tasks:
            task.task.close()

    def _loaded(self) -> None:
        if lost := sum(task.is_lost for task in self._tasks):
            self.episodes_restarted += lost
            notify(
                "the environment cannot be restored, so its episode restarts; the run will differ from an unbroken one"
            )


class ControlSetup(Setup):
    def __init__(self, config: Config) -> None:
        assert isinstance(config.algo, ControlConfig)
        self._config = config
        self._evaluation_task = config.env.make(evaluating=True)
        self.spaces = self._evaluation_task.spaces
        self.is_open_ended = self._evaluation_task.time_limit is None
        self.learner = config.algo.learner(self.spaces, config.context)
        self.workers = hire(config, ControlWorker, Transition, ActingCopy(config.fast_path))

    def _origin(self, progress: Progress) -> policy_file.Origin:
        return origin(self._config, progress.step, longest_episode=progress.longest_episode * self.is_open_ended)

    def evaluate(self, progress: Progress, actor: Actor | None = None) -> Scores:
        return play(actor or self.workers.members[0].actor, self._evaluation_task, self._origin(progress))

    def encode_policy(self, progress: Progress) -> bytes:
        return policy_bytes(self._config, self.workers.members[0].actor, self.spaces, self._origin(progress))

    def close(self) -> None:
        self._evaluation_task.close()
