"""Trees with a folder for each class. Names stay bytes, which are small and sort alike in every locale."""

import contextlib
import errno
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from gst_cli.base import files
from gst_cli.base.errors import InputError
from gst_cli.tasks.images.decoding import EXTENSIONS, decode, printable
from gst_cli.tasks.images.splits import Fit, Splits

TRAINING = ("train", "training")
TEST = ("val", "valid", "validation", "test", "testing")  # in order of preference
SAMPLED, _SAMPLED_BYTES = 2000, 1 << 16  # of each split's images, and of each of those, for the fingerprint
HIDDEN = (b".", b"__MACOSX")
LAYOUT = "train/CLASS/IMAGE beside val/CLASS/IMAGE or test/CLASS/IMAGE"

Listing = dict[bytes, list[bytes]]  # each class's images, as paths within the split


@dataclass
class Files:
    folder: bytes
    paths: list[bytes]
    labels: np.ndarray

    def load(self, indices: np.ndarray, fit: Fit) -> np.ndarray:
        return np.stack([fit(decode(self.folder + b"/" + self.paths[index])) for index in indices])


def is_tree(root: Path) -> bool:
    return root.is_dir() and bool(_named(root, TRAINING))


def read(root: Path) -> Splits:
    training_folder, training = _first_with_classes(root, TRAINING)
    if len(training) < 2:
        raise InputError(f"{printable(training_folder)} has images of only 1 class; give at least 2 class folders")
    test_folder, test = _first_with_classes(root, TEST)
    if unknown := sorted(test.keys() - training.keys()):
        names = ", ".join(map(printable, unknown[:5])) + (f" and {len(unknown) - 5} more" if unknown[5:] else "")
        raise InputError(
            f"{printable(test_folder)} has classes with no images in {printable(training_folder)}: {names}; "
            "give each a training folder of the same name, or remove it"
        )
    labels = {name: label for label, name in enumerate(training)}
    splits = _files(training_folder, training, labels), _files(test_folder, test, labels)
    return Splits(tuple(map(printable, training)), *splits, _fingerprint(splits))


def _fingerprint(splits: Sequence[Files]) -> str:
    """Of every name, and of the bytes of a sample."""
    names, contents = xxhash.xxh3_64(), xxhash.xxh3_64()
    for split in splits:
        names.update(b"\0".join(split.paths) + b"\0\0")
        for path in split.paths[:: -(-len(split.paths) // SAMPLED)]:
            with contextlib.suppress(OSError):  # it is reported when it is decoded
                contents.update(files.head(Path(os.fsdecode(split.folder + b"/" + path)), _SAMPLED_BYTES))
    return f"{names.hexdigest()}-{contents.hexdigest()}"


def _files(folder: Path, listing: Listing, labels: dict[bytes, int]) -> Files:
    numbers = np.array([labels[name] for name in listing], np.int64)
    paths = [path for images in listing.values() for path in images]
    return Files(os.fsencode(folder), paths, numbers.repeat([len(images) for images in listing.values()]))


def _named(root: Path, names: tuple[str, ...]) -> list[Path]:
    found = [os.fsdecode(name) for name in _scan(root)[0]]
    return [root / folder for name in names for folder in found if folder.lower() == name]


def _first_with_classes(root: Path, names: tuple[str, ...]) -> tuple[Path, Listing]:
    candidates = _named(root, names)
    if not candidates:
        raise InputError(f"{printable(root)} has no folder named {' or '.join(names)}; lay it out as {LAYOUT}")
    for folder in candidates:
        above = {*root.resolve().parents, root.resolve(), *folder.resolve().parents, folder.resolve()}
        listing = {name: images for name in _scan(folder)[0] if (images := _walk(folder, name, above))}
        if listing:
            return folder, listing
    raise InputError(
        f"{printable(candidates[0])} has no class folders with images, so it gives no labels; "
        f"put each image in a folder named after its class, as {candidates[0].name}/CLASS/IMAGE"
    )


def _walk(split: Path, name: bytes, above: set[Path]) -> list[bytes]:
    """A class's images at any depth. Each real folder is entered once, and none that lies above the class."""
    paths: list[bytes] = []
    pending, seen = [name], above | set((split / os.fsdecode(name)).resolve().parents)
    while pending:
        within = pending.pop()
        if (real := (split / os.fsdecode(within)).resolve()) not in seen:
            seen.add(real)
            folders, images = _scan(real)
            pending += [within + b"/" + folder for folder in folders]
            paths += [within + b"/" + image for image in images]
    return sorted(paths)


def _scan(folder: Path) -> tuple[list[bytes], list[bytes]]:
    """The sorted subfolders and the images of one folder."""
    folders, images = [], []
    with os.scandir(os.fsencode(folder)) as entries:
        for entry in entries:
            if (name := entry.name).startswith(HIDDEN):
                continue
            # A link named like an image is taken on trust: that saves a stat, and a dangling one gets reported.
            if name.lower().endswith(EXTENSIONS) and (entry.is_symlink() or entry.is_file()):
                images.append(name)
            elif _is_folder(entry):
                folders.append(name)
    return sorted(folders), images


def _is_folder(entry: os.DirEntry[bytes]) -> bool:
    try:
        return entry.is_dir()
    except OSError as error:
        if error.errno not in (errno.ELOOP, errno.ENOTDIR):
            raise
        return False
