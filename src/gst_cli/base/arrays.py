"""For arithmetic that is written once, and runs on NumPy's arrays or on PyTorch's tensors."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any  # of either kind
# Calls a function on the host, and gives its result where the arithmetic runs. A CUDA graph calls it at each replay.
Feed = Callable[[Callable[[], Any]], Array]


def as_it_is(make: Callable[[], Any]) -> Array:
    """The feed of arithmetic that runs on the host."""
    return make()


def namespace(array: Array) -> Any:
    """`numpy` or `torch`, which name most functions and their arguments alike."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]
