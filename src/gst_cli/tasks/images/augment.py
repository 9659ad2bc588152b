"""The usual crops and flips of CIFAR-10 and ImageNet. Randomness comes only from the generator given."""

import math

import numpy as np
from PIL import Image

SMALL, PADDING = 32, 4
LARGE, SHORTER_SIDE = 224, 256
AREAS, RATIOS = (0.08, 1.0), (3 / 4, 4 / 3)
ATTEMPTS = 10

Box = tuple[float, float, float, float]  # left, top, right, bottom


def _resize(image: Image.Image, side: int, box: Box | None = None) -> np.ndarray:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, box))


def shrink(image: Image.Image) -> np.ndarray:
    return _resize(image, SMALL)


def shift(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Pad [batch, 32, 32, 3] with black and crop each image back to its size."""
    padded = np.pad(images, ((0, 0), (PADDING, PADDING), (PADDING, PADDING), (0, 0)))
    corners = random.integers(2 * PADDING + 1, size=(len(images), 2))
    return np.stack([padded[i, top : top + SMALL, left : left + SMALL] for i, (top, left) in enumerate(corners)])


def flip(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Mirror each of [batch, height, width, 3] with probability 1/2, in place."""
    for i in np.flatnonzero(random.random(len(images)) < 0.5):
        images[i] = images[i, :, ::-1]
    return images


def random_box(width: int, height: int, random: np.random.Generator) -> Box:
    for _ in range(ATTEMPTS):
        area = width * height * random.uniform(*AREAS)
        ratio = math.exp(random.uniform(math.log(RATIOS[0]), math.log(RATIOS[1])))
        wide, high = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < wide <= width and 0 < high <= height:
            left, top = int(random.integers(width - wide + 1)), int(random.integers(height - high + 1))
            return left, top, left + wide, top + high
    # Few boxes fit a long, thin image, so it gives the largest central one of an allowed ratio.
    wide, high = min(width, round(height * RATIOS[1])), min(height, round(width / RATIOS[0]))
    left, top = (width - wide) // 2, (height - high) // 2
    return left, top, left + wide, top + high


def random_crop(image: Image.Image, random: np.random.Generator) -> np.ndarray:
    return _resize(image, LARGE, random_box(*image.size, random))


def centre_crop(image: Image.Image) -> np.ndarray:
    """Shorter side to 256, then the central 224. In one step, as a thin image would be huge in between."""
    x, y = image.width / 2, image.height / 2
    half = min(x, y) * LARGE / SHORTER_SIDE
    return _resize(image, LARGE, (x - half, y - half, x + half, y + half))
