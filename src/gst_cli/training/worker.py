"""An acting worker: an environment, an explorer and a copy of the actor that only sync messages change."""

from typing import Any

import numpy as np

from gst_cli import seeding
from gst_cli.algos.base import Explorer, Transition
from gst_cli.envs.control import ControlTask
from gst_cli.envs.recording import RecordedTask
from gst_cli.errors import notify
from gst_cli.policy.actor import Actor, Architecture
from gst_cli.sync.protocol import Receiver


class Worker:
    actor: Actor

    def __init__(self, task: ControlTask, explorer: Explorer, seeds: np.random.Generator, *, fast_path: bool) -> None:
        self._task = RecordedTask(task)
        self._explorer = explorer
        self._seeds = seeds
        self._fast_path = fast_path
        self._receiver = Receiver()
        self._built_from = b""
        self.episodes_restarted = 0

    def receive(self, message: bytes) -> None:
        self._receiver.receive(message)
        self._adopt_weights()

    def _adopt_weights(self) -> None:
        if (description := self._receiver.description) != self._built_from:
            self.actor = Actor.blank(Architecture.decode(description), fast_path=self._fast_path)
            self._built_from = description
        self.actor.load_weights(self._receiver.weights)

    def collect(self) -> list[Transition]:
        observation, starts_episode = self._task.observation, self._task.observation is None
        if observation is None:
            observation = self._task.reset(seeding.draw_seed(self._seeds))
        action = self._explorer.act(self.actor, observation)
        following, reward, terminated, truncated = self._task.step(action)
        return [Transition(observation, action, reward, following, terminated, truncated, starts_episode)]

    def state_dict(self) -> dict[str, Any]:
        return {
            "explorer": self._explorer.state_dict(),
            "seeds": self._seeds.bit_generator.state,
            "receiver": self._receiver.state_dict(),
            "episode": self._task.record(),
            "episodes_restarted": self.episodes_restarted,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._explorer.load_state_dict(state["explorer"])
        self._seeds.bit_generator.state = state["seeds"]
        self._receiver.load_state_dict(state["receiver"])
        if self._receiver.weights:
            self._adopt_weights()
        self.episodes_restarted = state["episodes_restarted"]
        if not self._task.restore(state["episode"]):
            self.episodes_restarted += 1
            notify(
                "the environment cannot be restored, so its episode restarts; the run will differ from an unbroken one"
            )
