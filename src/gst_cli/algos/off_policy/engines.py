"""Where an update's arithmetic runs. It is written once, for arrays or tensors, against these few calls."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch

from gst_cli.algos.base import Losses
from gst_cli.base.arrays import Array

Twin = TypeVar("Twin")
Result = TypeVar("Result")
Update = Callable[[], dict[str, Array]]  # gives its losses


class Engine:
    """On NumPy's arrays, with one core."""

    def constant(self, array: np.ndarray) -> Array:
        return array

    def feed(self, make: Callable[[], Any]) -> Array:
        """Whatever changes from one update to the next must come through here: random numbers, rates and counts."""
        return make()

    def both(self, work: Callable[[Twin], Result], twins: Sequence[Twin]) -> list[Result]:
        """For one or two twins, whose work shares nothing that it changes."""
        return [work(twin) for twin in twins]

    def run(self, kind: Hashable, update: Update) -> Losses:
        """Updates of one kind make the same calls."""
        return {name: float(loss) for name, loss in update().items()}


class TwoCores(Engine):
    """The kernels let go of the GIL, so a second thread can take the second twin. The results are the same."""

    def __init__(self) -> None:
        self._second = ThreadPoolExecutor(1)

    def both(self, work: Callable[[Twin], Result], twins: Sequence[Twin]) -> list[Result]:
        others = [self._second.submit(work, twin) for twin in twins[1:]]
        return [work(twins[0]), *(other.result() for other in others)]


def fed_array(value: Any) -> np.ndarray:
    """Of whole numbers, or else of float32."""
    array = np.asarray(value)
    return array if array.dtype == np.int64 and array.ndim else array.astype(np.float32)


class Tensors(Engine):
    """On the reference layers, under autograd."""

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)

    def constant(self, array: np.ndarray) -> Array:
        return torch.as_tensor(array, device=self.device)

    def feed(self, make: Callable[[], Any]) -> Array:
        return self.constant(fed_array(make()))
