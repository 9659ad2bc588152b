import contextlib
import os
import sys

import numpy as np
import pytest
from PIL import Image

from gst_cli.tasks.images import decoding
from tasks.images.samples import encode, grey, held_out, load, refusal, tree, write

NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8))
RED = Image.new("RGB", (9, 7), (255, 0, 0))
DEEP = Image.fromarray(np.full((7, 9), 0x6480, np.uint16))


def levels(data):
    return held_out(data)[0][:, 0, 0, 0].tolist()


@pytest.mark.parametrize(
    ("training", "chosen", "others"),
    [
        ("train", "val/b", ["test/a"]),
        ("Training", "VALID/b", []),
        ("TRAIN", "Validation/b", ["test"]),
        ("train", "Test/b", ["val", "val/.cache"]),
    ],
)
def test_the_first_labelled_split_of_val_and_test_is_used(tmp_path, training, chosen, others):
    files = {f"{folder}/1.png": grey() for folder in (f"{training}/b", f"{training}/a", *others)}
    data = load(tmp_path, files | {f"{chosen}/1.png": grey(9)})
    assert (data.classes, levels(data), held_out(data)[1]) == (("a", "b"), [9], [1])


@pytest.mark.parametrize(
    ("folders", "problem"),
    [
        ("train/a train/b val test", "val has no class folders"),
        ("train val/a", "train has no class folders"),
        ("train/a train/b", "no folder named val or"),
        ("train/a val/a", "at least 2"),
        ("train/a train/b val/zebra", ": zebra;"),
        ("a b", "has no train folder"),
    ],
)
def test_an_unusable_layout_is_explained(tmp_path, folders, problem):
    assert problem in refusal(load, tmp_path, {f"{folder}/1.png": grey() for folder in folders.split()})


def test_nested_images_count_and_stray_files_do_not(tmp_path):
    strays = [".DS_Store", "._1.jpg", "Thumbs.db", "README", ".ipynb_checkpoints/1.png", "__MACOSX/1.png", "x/y.txt"]
    files = {f"{folder}/{name}": b"junk" for folder in ("train", "train/a", "val") for name in strays}
    data = load(tmp_path, tree() | files | {"train/a/x/y.png/2.Png": grey(), "train/loose.png": grey()})
    data.check()
    assert (data.classes, data.training_size, data.test_size) == (("a", "b"), 3, 1)


def test_links_are_followed_but_not_round_in_circles(tmp_path):
    root = write(tmp_path / "data", tree())
    other = write(tmp_path / "other", {"1.png": grey()})
    links = {"c": other, "b/2.png": other / "1.png", "a/here": ".", "a/up": "..", "a/top": tmp_path, "a/self": "self"}
    for name, target in (links | {"all": ".", "c/again": other}).items():
        (root / "train" / name).symlink_to(target)
    data = load(root)
    data.check()
    assert (data.classes, data.training_size) == (("a", "b", "c"), 4)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_names_load_and_print_on_one_line(tmp_path):
    odd = os.fsdecode(b"train/caf\xe9/two\nlines.png")
    data = load(tmp_path, tree() | {odd: grey(), "train/猫 [1]/%s.png": grey()})
    data.check()
    assert data.classes == ("a", "b", r"caf\xe9", "猫 [1]")
    (tmp_path / odd).unlink()
    assert r"caf\xe9/two\nlines.png" in refusal(data.check)


def test_order_and_fingerprint_depend_only_on_the_names(tmp_path, monkeypatch):
    files = tree() | {"val/b/x/1.png": grey(6), "val/b/a.png": grey(5), "val/b/Z.png": grey(4)}
    first, scan = load(tmp_path / "one", files), os.scandir
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: contextlib.nullcontext(list(scan(path))[::-1]))
        second = load(tmp_path / "two", files)
    assert levels(first) == levels(second) == [3, 4, 5, 6]
    assert first.fingerprint == second.fingerprint
    (tmp_path / "two/val/b/a.png").rename(tmp_path / "two/val/a/a.png")
    assert load(tmp_path / "two").fingerprint != first.fingerprint


def test_an_unreadable_folder_is_named(tmp_path, monkeypatch):
    def deny(path):
        raise PermissionError(13, "Permission denied", path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", deny)
        assert f"{tmp_path}: Permission denied" in refusal(load, tmp_path, tree())


KINDS = {
    "grey.jpg": (encode(Image.new("L", (9, 7), 100), "JPEG"), (100, 100, 100)),
    "deep.png": (encode(DEEP), (100, 100, 100)),
    "deep.tif": (encode(DEEP, "TIFF"), (100, 100, 100)),
    "deep.pgm": (b"P5 1 1 65535\n\x64\x80", (100, 100, 100)),
    "palette.Png": (encode(RED.convert("P"), transparency=bytes([128] * 20)), (255, 0, 0)),
    "alpha.png": (encode(Image.new("RGBA", (9, 7), (10, 20, 30, 128))), (10, 20, 30)),
    "cmyk.JPEG": (encode(Image.new("CMYK", (9, 7), (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
    "png.JPEG": (encode(RED), (255, 0, 0)),
    **{f"red.{kind}": (encode(RED, kind), (255, 0, 0)) for kind in ("bmp", "webp", "tiff", "gif", "ppm")},
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_image_keeps_its_colour(tmp_path, name):
    content, colour = KINDS[name]
    images, _ = held_out(load(tmp_path, tree() | {f"val/b/{name}": content}))
    assert images.shape == (2, 32, 32, 3)
    assert np.abs(images[1] - np.array(colour)).max() <= 2


BROKEN = {
    "empty": b"",
    "text": b"<html>",
    "cut-jpeg": encode(NOISE, "JPEG")[:-200],
    "cut-png": encode(NOISE)[:-200],
    "large": encode(Image.new("L", (100, 100))),
    "huge": b"P5 60000 60000 255\n",
    "floats": encode(Image.new("F", (4, 4)), "TIFF"),
    "dangling": None,
}


@pytest.mark.parametrize("kind", BROKEN)
def test_a_bad_image_is_named_wherever_it_is_met(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 5000)
    path = write(tmp_path, tree()) / "train/b/bad.jpg"
    if BROKEN[kind] is None:
        path.symlink_to("gone.jpg")
    else:
        path.write_bytes(BROKEN[kind])
    data = load(tmp_path)
    for message in (refusal(data.check), refusal(data.training_batch, 0, 3, 0)):
        assert str(path) in message
        assert message.endswith("replace or remove it")


@pytest.mark.parametrize(("total", "decoded"), [(1000, 1000), (1001, 65)])
def test_check_decodes_all_of_a_small_set_and_some_of_each_class_of_a_large_one(tmp_path, monkeypatch, total, decoded):
    data = load(tmp_path, {f"train/{'abc'[i % 3]}/{i}.png": b"" for i in range(total - 1)} | {"val/a/1.png": b""})
    seen = set()
    monkeypatch.setattr("gst_cli.tasks.images.folders.decode", lambda path: seen.add(path) or RED)
    data.check()
    assert (len(seen), len({path.rpartition(b"/")[0] for path in seen})) == (decoded, 4)
