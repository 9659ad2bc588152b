import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gst_cli.algos.base import Transition
from gst_cli.algos.off_policy import replay
from gst_cli.base.spaces import Spaces

SPACES = Spaces((1,), np.zeros(1), np.ones(1))


@given(
    st.integers(2, 30), st.lists(st.tuples(st.integers(0, 1), st.booleans(), st.booleans()), min_size=1, max_size=80)
)
def test_samples_are_exactly_the_transitions_still_held(capacity, script):
    """Each observation is a new number, and so also the number of its row."""
    buffer = replay.ReplayBuffer(capacity, SPACES, np.random.default_rng(0))
    numbers, current, made = iter(range(1000)), {}, set()
    for stream, terminated, truncated in [*script, (2, False, False)]:
        starts = stream not in current
        before, after = next(numbers) if starts else current.pop(stream), next(numbers)
        if not (terminated or truncated):
            current[stream] = after
        buffer.add(Transition([before], [-after], 2 * after, [after], terminated, truncated, starts, stream))
        made.add((before, -after, 2 * after, after, terminated))
    batch = buffer.sample(1000)
    sampled = np.hstack((batch.now, batch.reward, batch.following[:, :1], batch.terminated))
    assert set(map(tuple, sampled.tolist())) == {step for step in made if step[0] > after - capacity}


def test_a_humanoid_row_holds_one_observation():
    assert replay.row_bytes(Spaces((348,), np.zeros(17), np.ones(17))) == 4 * (348 + 17 + 1) + 1 + 8
