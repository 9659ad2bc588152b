"""What every source of images comes down to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

Fit = Callable[[Image.Image], np.ndarray]


class Split(Protocol):
    labels: np.ndarray  # int64 [images]

    def load(self, indices: np.ndarray, fit: Fit) -> np.ndarray:
        """A fresh uint8 [indices, height, width, 3]. `fit` gives one size to images that may have any."""


@dataclass(frozen=True)
class Splits:
    classes: tuple[str, ...]
    training: Split
    test: Split
    fingerprint: str
