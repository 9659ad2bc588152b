"""Batches of labelled images. A batch depends only on its number and the seed, so a resume needs no state."""

import functools
import os
from collections.abc import Iterator

import numpy as np

from gst_cli.base import seeding
from gst_cli.base.errors import InputError, suggest
from gst_cli.base.files import home_path
from gst_cli.base.seeding import Source
from gst_cli.base.spaces import Spaces
from gst_cli.tasks.images import augment, cifar, download, folders
from gst_cli.tasks.images.decoding import printable
from gst_cli.tasks.images.splits import Splits

NAMES = ("cifar10", "imagenet")
CHECK_ALL_UP_TO, CHECK_PER_SPLIT = 1000, 64

Batch = tuple[np.ndarray, np.ndarray]  # uint8 [batch, height, width, 3] and int64 [batch]


class ImageData:
    def __init__(self, name: str, data_dir: str | None) -> None:
        if name not in NAMES:
            raise InputError(f"{name!r} is no image data set; {suggest(name, NAMES)}")
        try:
            splits = _read(name, data_dir)
        except OSError as error:
            path = printable(os.fsencode(error.filename or data_dir or cifar.ARCHIVE))
            raise InputError(f"cannot read {path}: {error.strerror}; give a readable env.data_dir") from error
        self._training, self._test = splits.training, splits.test
        self._small = name == "cifar10"
        self._fit = augment.shrink if self._small else augment.centre_crop
        side = augment.SMALL if self._small else augment.LARGE
        self.shape = (side, side, 3)
        self.classes, self.fingerprint = splits.classes, splits.fingerprint
        self.training_size, self.test_size = len(self._training.labels), len(self._test.labels)

    def training_batch(self, number: int, size: int, seed: int) -> Batch:
        """Items number·size onwards of an endless stream of shuffles, one for each epoch, augmented."""
        epochs, places = np.divmod(np.arange(number * size, (number + 1) * size), self.training_size)
        indices = np.concatenate(
            [_shuffle(self.training_size, seed, int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)]
        )
        random = seeding.generator(seed, Source.ENVIRONMENT, number)
        if self._small:
            images = augment.shift(self._training.load(indices, self._fit), random)
        else:
            images = self._training.load(indices, lambda image: augment.random_crop(image, random))
        return augment.flip(images, random), self._training.labels[indices]

    def test_batches(self, limit: int, size: int) -> Iterator[Batch]:
        """The same min(limit, test_size) images at every call, not augmented. The last batch may be short."""
        chosen = _balanced(self._test.labels, limit)
        for start in range(0, len(chosen), size):
            indices = chosen[start : start + size]
            yield self._test.load(indices, self._fit), self._test.labels[indices]

    @property
    def spaces(self) -> Spaces:
        return Spaces.of_choices(self.shape, len(self.classes), first=0, images=True)

    def check(self) -> None:
        """Decode all of a small set or a sample of a large one, so that bad files show before a run starts."""
        everything = self.training_size + self.test_size <= CHECK_ALL_UP_TO
        for split in (self._training, self._test):
            total = len(split.labels)
            for index in _spread(total, total if everything else min(total, CHECK_PER_SPLIT)):
                split.load(np.array([index]), self._fit)


def _read(name: str, data_dir: str | None) -> Splits:
    wanted = f"a folder with {folders.LAYOUT}"
    if name == "cifar10":
        if data_dir is None:
            return cifar.read(download.cached_archive())
        wanted = f"{cifar.ARCHIVE}, packed or unpacked, or {wanted}"
    if not data_dir:
        raise InputError(f"{name} needs env.data_dir, got none; give {wanted}")
    path = home_path(data_dir).absolute()
    if name == "cifar10" and (found := cifar.find(path)):
        return cifar.read(found)
    if folders.is_tree(path):
        return folders.read(path)
    if name == "cifar10":
        cifar.refuse_pickled(path)
    problem = "has no train folder" if path.is_dir() else "is no folder" if path.exists() else "does not exist"
    raise InputError(f"env.data_dir={printable(path)} {problem}; give {wanted}")


@functools.lru_cache(maxsize=2)
def _shuffle(total: int, seed: int, epoch: int) -> np.ndarray:
    return seeding.generator(seed, Source.REPLAY, epoch).permutation(total)


def _spread(total: int, count: int) -> np.ndarray:
    """`count` distinct indices below `total`, evenly spaced."""
    return np.arange(count) * total // count


def _balanced(labels: np.ndarray, limit: int) -> np.ndarray:
    """The indices got by taking one image of each class in rounds. A last, partial round spans all the classes."""
    if limit >= len(labels):
        return np.arange(len(labels))
    order = np.argsort(labels, kind="stable")
    rounds = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    last = np.sort(rounds)[limit]
    whole, partial = order[rounds < last], order[rounds == last]
    return np.sort(np.concatenate([whole, partial[_spread(len(partial), limit - len(whole))]]))
