"""Small data sets, built by hand."""

import io
import tarfile

import numpy as np
import pytest
from PIL import Image

from gst_cli.base.errors import InputError
from gst_cli.tasks.images.data import ImageData


def record(label, grey=0):
    return bytes([label]) + bytes([grey]) * 3072


def batches():
    files = {f"data_batch_{n}.bin": record(2 * n - 2, n) + record(2 * n - 1, n) for n in range(1, 6)}
    return files | {"test_batch.bin": record(3, 30) + record(7, 70)}


def archive(files, folder="cifar-10-batches-bin"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def encode(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def grey(level=0):
    return encode(Image.new("L", (8, 6), level))


def tree():
    return {"train/a/1.png": grey(1), "train/b/1.png": grey(2), "val/a/1.png": grey(3)}


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def load(root, files=None, name="cifar10"):
    return ImageData(name, str(write(root, files or {})))


def held_out(data, limit=10**9):
    images, labels = zip(*data.test_batches(limit, 4), strict=True)
    return np.concatenate(images), np.concatenate(labels).tolist()


def refusal(action, *arguments):
    with pytest.raises(InputError) as caught:
        action(*arguments)
    assert str(caught.value).isprintable()
    return str(caught.value)
