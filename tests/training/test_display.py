import time
from types import SimpleNamespace

import pytest

from gst_cli.training.callbacks.display import ProgressDisplay
from gst_cli.training.progress import Progress


@pytest.fixture
def train(monkeypatch, capsys):
    """Takes steps at a speed, on a clock of its own, and gives the end of the last line shown."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def take(progress, display, steps, speed):
        for _ in range(steps):
            progress.step += 1
            now[0] += 1 / speed
            progress.mark()
            display.after_update(progress, {})
        return capsys.readouterr().out.splitlines()[-1].partition("%  ")[2]

    return take


def shown(progress):
    return ProgressDisplay(progress, SimpleNamespace(ratio=0.75))


def test_time_left_follows_the_recent_speed(train):
    progress = Progress(total_steps=10_000, warmup_steps=640, window_episodes=1)
    display = shown(progress)
    assert train(progress, display, 640, speed=64) == "64.0 steps/s  warming up"
    assert train(progress, display, 1000, speed=2) == "2.00 steps/s  1:09:40 left"
    assert train(progress, display, 2400, speed=8) == "8.00 steps/s  0:12:25 left"
    assert progress.steps_per_second == 3400 / (500 + 300)
    assert train(progress, display, 5, speed=1 / 64) == "0.02 steps/s  4 days, 9:52:00 left"


def test_time_left_after_a_resume_owes_nothing_to_the_earlier_speed(train):
    progress = Progress(total_steps=2000, warmup_steps=0, window_episodes=1)
    train(progress, shown(progress), 1000, speed=1)
    assert train(progress, shown(progress), 40, speed=4) == "4.00 steps/s  0:04:00 left"
