import json
from collections import Counter, deque

import numpy as np
import pytest

from gst_cli.base.state import Stateful
from gst_cli.runs.checkpoint import tensors


class Die(Stateful):
    saved = ("_generator", "_faces", "_last", "_by_stream", "total")

    def __init__(self):
        self._generator, self.total = np.random.default_rng(0), np.zeros(1)
        self._faces, self._last, self._by_stream = Counter(), deque(maxlen=2), {}

    def roll(self, stream):
        face = self._by_stream[stream] = int(self._generator.integers(1000))
        self._faces[str(face)] += 1
        self._last.append(face)
        self.total += face
        return dict(self._faces), list(self._last), dict(self._by_stream), self.total.item()


class Cup(Stateful):
    saved = ("dice",)

    def __init__(self):
        self.dice = {"red": [Die(), Die()]}


def test_declared_state_goes_on_as_the_original_does_after_a_trip_through_json():
    first, second, splitter = Cup(), Cup(), tensors.Splitter()
    die, twin = first.dice["red"][1], second.dice["red"][1]
    for stream in range(3):
        die.roll(stream)
    text = json.dumps(splitter.split(first.state_dict()))
    second.load_state_dict(tensors.join(json.loads(text), splitter.tensors))
    assert [twin.roll(stream) for stream in (1, 7)] == [die.roll(stream) for stream in (1, 7)]


def test_state_may_lack_an_attribute_but_none_of_it_is_dropped():
    die = Die()
    die.load_state_dict({"last": [4]})
    assert die.roll(0)[1][0] == 4
    with pytest.raises(KeyError, match="Die has no place for weight"):
        die.load_state_dict({"weight": 1})
