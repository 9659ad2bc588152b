"""TD3 on a Gymnasium task, as a run's setup."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gst_cli import seeding
from gst_cli.algos.base import Learner, Transition
from gst_cli.algos.td3 import TD3, TD3Explorer
from gst_cli.checkpoint.pieces import Ring
from gst_cli.config.schema import Config, TD3Config
from gst_cli.envs.control import ControlTask
from gst_cli.envs.recording import RecordedTask
from gst_cli.errors import notify
from gst_cli.policy import file as policy_file
from gst_cli.policy.actor import Actor, Architecture
from gst_cli.seeding import Source
from gst_cli.training.compression import coverage
from gst_cli.training.evaluation import play
from gst_cli.training.setup import acting_dtype
from gst_cli.training.workers import Workers


class ControlWorker:
    actor: Actor

    def __init__(self, number: int, task: ControlTask, explorer: TD3Explorer, config: Config) -> None:
        self.episodes_restarted = 0
        self._number = number
        self._task = RecordedTask(task)
        self._explorer = explorer
        self._seeds = seeding.generator(config.seed, Source.ENVIRONMENT, number)
        self._fast_path = config.fast_path
        self._built_from = b""

    def adopt(self, weights: Mapping[str, Tensor], description: bytes) -> None:
        if description != self._built_from:
            self.actor = Actor.blank(Architecture.decode(description), fast_path=self._fast_path)
            self._built_from = description
        self.actor.load_weights(weights)

    def collect(self) -> Transition:
        observation, starts_episode = self._task.observation, self._task.observation is None
        if observation is None:
            observation = self._task.reset(seeding.draw_seed(self._seeds))
        action = self._explorer.act(self.actor, observation)
        following, reward, terminated, truncated = self._task.step(action)
        return Transition(observation, action, reward, following, terminated, truncated, starts_episode, self._number)

    def state_dict(self) -> dict[str, Any]:
        return {
            "explorer": self._explorer.state_dict(),
            "seeds": self._seeds.bit_generator.state,
            "episode": self._task.record(),
            "episodes_restarted": self.episodes_restarted,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._explorer.load_state_dict(state["explorer"])
        self._seeds.bit_generator.state = state["seeds"]
        self.episodes_restarted = state["episodes_restarted"]
        if not self._task.restore(state["episode"]):
            self.episodes_restarted += 1
            notify(
                "the environment cannot be restored, so its episode restarts; the run will differ from an unbroken one"
            )


class ControlSetup:
    policy_name = policy_file.FILE_NAME

    def __init__(self, config: Config, algo: TD3Config) -> None:
        self._config = config
        self._tasks = [ControlTask(config.env.id, config.env.options) for _ in range(config.workers + 1)]
        *training, self._evaluation_task = self._tasks
        self.spaces = spaces = self._evaluation_task.spaces
        td3 = TD3(algo, spaces, coverage(config.gst), config.seed, device=config.device, fast_path=config.fast_path)
        self.learner: Learner = td3
        self.ring: Ring | None = td3.replay
        members = [
            ControlWorker(number, task, TD3Explorer(algo, spaces, config.seed, number, config.workers), config)
            for number, task in enumerate(training)
        ]
        self.workers = Workers(members, Transition)

    def evaluate(self) -> list[float]:
        return play(self.workers.members[0].actor, self._evaluation_task, self._config.eval.episodes, self._config.seed)

    def encode_policy(self, step: int) -> bytes:
        config, env = self._config, self._config.env
        origin = policy_file.Origin(
            env_id=env.id, env_options=env.options, step=step, seed=config.seed, eval_episodes=config.eval.episodes
        )
        policy = policy_file.Policy(self.workers.members[0].actor, self.spaces, origin)
        return policy_file.encode(policy, acting_dtype(config.sync))

    def close(self) -> None:
        for task in self._tasks:
            task.close()
