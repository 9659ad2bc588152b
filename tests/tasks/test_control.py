import numpy as np
import pytest

from gst_cli.tasks.control import ControlTask
from harness import advance, experiment, toy


@pytest.mark.parametrize(
    ("name", "observations", "actions", "bound"),
    [
        ("halfcheetah", 17, 6, 1),
        ("humanoid", 348, 17, 0.4),
        ("hopper", 11, 3, 1),
        ("walker2d", 17, 6, 1),
        ("ant", 105, 8, 1),
        ("pendulum", 3, 1, 2),
    ],
)
def test_every_named_task_trains(name, observations, actions, bound):
    trial = advance(experiment(f"env={name}", "algo=td3"), 110)
    sizes = [(layer.in_features, layer.out_features) for layer in trial.workers.members[0].actor.body.layers]
    assert sizes == [(observations, 32), (32, 30), (30, actions)]
    assert trial.learner.policy_updates == 5
    assert trial.setup.spaces.to_bounds(np.ones(actions)) == pytest.approx(bound)


def test_nested_observations_and_shaped_actions_are_flattened():
    task = ControlTask("toys:Nested-v0", {})
    assert task.reset(0).tolist() == [0.5, 0.5, 0.5, 0.5, 0, 1, 0]
    assert task.step(np.ones(6, np.float32)).reward == 18
    assert advance(experiment(*toy("Nested")), 110).learner.policy_updates == 5
