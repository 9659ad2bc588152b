import json
import os
import shutil
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gst_cli.algos.base import Transition
from gst_cli.algos.off_policy.replay import ReplayBuffer
from gst_cli.base.errors import InputError
from gst_cli.base.spaces import Spaces
from gst_cli.runs.checkpoint import documents, pieces, tensors
from gst_cli.runs.checkpoint.store import Store
from gst_cli.training.callbacks.checkpointing import Checkpointing
from harness import contents, damage, experiment, outcome, resume, toy, train

NEWEST = "step-000000000020"


class Part:
    """A replay buffer, filled with counting numbers, in a store."""

    def __init__(self, directory, capacity=100):
        self.buffer = ReplayBuffer(capacity, Spaces((3,), np.zeros(1), np.ones(1)), np.random.default_rng(0))
        self.weights = torch.zeros(4)
        self.store = Store(directory, {"buffer": self.buffer, "part": self}, self.buffer)
        self.notices = []

    def run_to(self, step):
        for number in range(self.store.step or 0, step):
            self.buffer.add(Transition(number, number, number, number + 1, False, False, number % 7 == 0))
        self.weights = torch.full((4,), float(step))
        self.store.save(step, {})
        return self

    def load(self):
        self.store.load(self.notices.append)
        return self

    def held(self):
        count = self.buffer.written - self.buffer.oldest
        return self.weights.tolist(), {name: column[:count].tolist() for name, column in self.buffer.columns.items()}

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        self.weights = state["weights"]


def own_files(directory):
    """The files that only the newest of the checkpoints at 10 and 20 needs."""
    return [*sorted((directory / NEWEST).iterdir()), max((directory / "replay").iterdir())]


@given(st.integers(2, 60), st.lists(st.integers(1, 50), min_size=1, max_size=6), st.integers(1, 400), st.integers(0, 9))
def test_ring_comes_back_whole_however_it_was_cut(capacity, strides, piece_bytes, most_small_pieces):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "PIECE_BYTES", piece_bytes * 10)
        patch.setattr(pieces, "_MAX_SMALL_PIECES", most_small_pieces)
        part = Part(Path(name), capacity)
        for step in np.cumsum(strides).tolist():
            saved, part = part.run_to(step), Part(Path(name), capacity).load()
            assert part.held() == saved.held()


def test_each_row_is_written_once_and_old_files_go(tmp_path, monkeypatch):
    written, write = [], tensors.write

    def spy(path, held):
        written.append(len(held.get("reward", ())))
        return write(path, held)

    monkeypatch.setattr(tensors, "write", spy)
    part = Part(tmp_path, capacity=50)
    for step in range(10, 301, 10):
        part.run_to(step)
    assert sum(written) == part.buffer.written
    assert documents.saved_steps(tmp_path) == [300, 290]
    assert len(list((tmp_path / "replay").iterdir())) <= 8


@given(st.data())
def test_damaged_checkpoint_falls_back_and_says_so(data):
    with tempfile.TemporaryDirectory() as name:
        part = Part(Path(name))
        earlier, later = part.run_to(10).held(), part.run_to(20).held()
        victim = data.draw(st.integers(0, 2).map(own_files(Path(name)).__getitem__))
        damaged = damage(victim.read_bytes(), data.draw)
        victim.write_bytes(damaged)
        if victim.name == documents.MANIFEST and damaged[18:19] in b"2 3 4 5 6 7 8 9".split():
            return  # it now claims a later version, which has a test of its own
        resumed = Part(Path(name)).load()
        assert resumed.held() == earlier
        (notice,) = resumed.notices
        assert f"{victim} is damaged" in notice
        assert "step 10" in notice
        resumed.run_to(20)
        assert Part(Path(name)).load().held() == later


@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize("harm", [lambda path: os.truncate(path, 1 << 36), Path.unlink], ids=["64 GB", "missing"])
def test_oversized_or_missing_file_is_passed_over_unread(tmp_path, number, harm):
    Part(tmp_path).run_to(10).run_to(20)
    harm(victim := own_files(tmp_path)[number])
    tracemalloc.start()
    step, peak = Part(tmp_path).load().store.step, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    victim.unlink(missing_ok=True)
    assert step == 10
    assert peak < 1 << 20


def test_later_version_is_refused_and_not_passed_over(tmp_path):
    Part(tmp_path).run_to(10).run_to(20)
    manifest = tmp_path / NEWEST / documents.MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*upgrade"):
        Part(tmp_path).load()


def test_checkpoint_of_something_else_is_refused(tmp_path):
    Part(tmp_path).run_to(10)
    with pytest.raises(InputError, match="does not fit"):
        Part(tmp_path, capacity=5).load()


def test_run_falls_back_and_reaches_the_same_end(tmp_path, capsys):
    train(tmp_path, "checkpoint.every_steps=150")
    expected = outcome(tmp_path)
    for name in ("step-000000000400/state.safetensors", "config.json"):
        os.truncate(tmp_path / "checkpoint" / name, 100)
    resume(tmp_path)
    assert "falling back to the last good checkpoint, of step 300" in capsys.readouterr().err
    assert outcome(tmp_path) == expected


@pytest.mark.parametrize("piece", [0, 1])
def test_damage_that_both_checkpoints_share_is_passed_over_only_on_request(tmp_path, capsys, piece):
    train(tmp_path, *toy("Counter"), "checkpoint.every_steps=153")
    os.truncate(shared := sorted((tmp_path / "checkpoint" / "replay").iterdir())[piece], 100)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"no checkpoint is whole.*{shared.name}.*salvage=true"):
        resume(tmp_path)
    assert contents(tmp_path) == before

    assert resume(tmp_path, "salvage=true", "steps=410")["status"] == "finished"
    assert "without its rows" in capsys.readouterr().err
    trial = experiment(*toy("Counter"))
    Checkpointing(trial, tmp_path).load(salvage=False)
    batch = trial.learner.ring.sample(5000)
    assert (batch.following[:, :2] == batch.now[:, :2] + (0, 1)).all()
    assert len(np.unique(batch.now[:, :2], axis=0)) == pytest.approx(410 - 153, abs=1)


def test_run_whose_checkpoints_were_deleted_keeps_its_results(tmp_path):
    train(tmp_path)
    for folder in tmp_path.glob("checkpoint/step-*"):
        shutil.rmtree(folder)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="would overwrite its results"):
        resume(tmp_path)
    assert contents(tmp_path) == before
