import numpy as np
import pytest
from PIL import Image

from gst_cli.base import seeding
from gst_cli.tasks.images import augment
from gst_cli.tasks.images.data import ImageData
from tasks.images.samples import batches, encode, held_out, load, record, refusal, tree


def copies(root, pixels, name):
    return load(root, dict.fromkeys(tree(), encode(Image.fromarray(pixels))), name)


def ramps(height, width):
    """Red gives the column and green the row, each as a share of 256."""
    rows, columns = np.mgrid[:height, :width]
    return np.stack([columns * 256 // width, rows * 256 // height, rows * 0 + 255], axis=-1).astype(np.uint8)


@pytest.mark.parametrize("size", [1, 4, 10, 30])
def test_batches_cut_one_stream_of_seeded_shuffles(tmp_path, size):
    data = load(tmp_path, batches())
    stream = [seeding.generator(7, seeding.Source.REPLAY, epoch).permutation(10) for epoch in range(6)]
    images, labels = map(
        np.concatenate, zip(*(data.training_batch(n, size, 7) for n in range(60 // size)), strict=True)
    )
    assert labels.tolist() == np.concatenate(stream).tolist()
    assert (images[:, 16, 16, 0] == labels // 2 + 1).all()


@pytest.mark.parametrize(("name", "side"), [("cifar10", 32), ("imagenet", 224)])
def test_a_batch_depends_only_on_its_arguments(tmp_path, name, side):
    data = copies(tmp_path, ramps(40, 50), name)
    images, labels = data.training_batch(3, 4, 1)
    assert (images.shape, images.dtype, labels.dtype) == ((4, side, side, 3), np.uint8, np.int64)
    assert data.shape == (side, side, 3)
    assert images.flags.c_contiguous
    assert not np.array_equal(images, data.training_batch(4, 4, 1)[0])
    assert not np.array_equal(images, data.training_batch(3, 4, 2)[0])
    for source in (data, load(tmp_path, name=name)):
        assert np.array_equal(images, source.training_batch(3, 4, 1)[0])


def test_small_images_take_every_shift_of_up_to_four_pixels_and_both_directions(tmp_path):
    pixels = ramps(32, 32)
    canvas = np.zeros((40, 40, 3), np.uint8)
    canvas[4:36, 4:36] = pixels
    crops = [canvas[y : y + 32, x : x + 32] for y in range(9) for x in range(9)]
    data = load(tmp_path, dict.fromkeys(batches(), b"\0" + pixels.transpose(2, 0, 1).tobytes()))
    found = {image.tobytes() for image in data.training_batch(0, 2000, 0)[0]}
    assert found == {crop[:, ::step].tobytes() for crop in crops for step in (1, -1)}
    assert np.array_equal(held_out(data)[0][0], pixels)


def test_large_images_take_crops_of_the_usual_areas_and_ratios(tmp_path):
    images = copies(tmp_path, ramps(256, 256), "imagenet").training_batch(0, 100, 0)[0].astype(np.int16)
    across = images[:, 0, -1, 0] - images[:, 0, 0, 0]
    wide, high = np.abs(across) + 1.0, images[:, -1, 0, 1] - images[:, 0, 0, 1] + 1.0
    areas, ratios = wide * high / 256**2, wide / high
    assert 0.075 < areas.min() < 0.15 < 0.85 < areas.max() <= 1
    assert 0.73 < ratios.min() < 0.8 < 1.25 < ratios.max() < 1.36
    assert 30 < (across < 0).sum() < 70


@pytest.mark.parametrize(("size", "box"), [((1000, 3), (498, 0, 502, 3)), ((3, 1000), (0, 498, 3, 502))])
def test_a_thin_image_gives_its_middle(size, box):
    assert augment.random_box(*size, np.random.default_rng(0)) == box


@pytest.mark.parametrize(("height", "width"), [(256, 400), (640, 512), (128, 192)])
def test_a_large_test_image_is_the_middle_of_one_resized_to_256(tmp_path, height, width):
    high, wide = (side * 256 // min(height, width) for side in (height, width))
    expected = ramps(high, wide)[high // 2 - 112 : high // 2 + 112, wide // 2 - 112 : wide // 2 + 112]
    images, _ = held_out(copies(tmp_path, ramps(height, width), "imagenet"))
    assert np.abs(images[0].astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("limit", "counts"),
    [
        (2, [1, 0, 1, 0]),
        (4, [1, 1, 1, 1]),
        (10, [3, 1, 3, 3]),
        (15, [6, 1, 4, 4]),
        (17, [8, 1, 4, 4]),
        (99, [8, 1, 4, 4]),
    ],
)
def test_a_limited_test_set_is_fixed_and_even_over_the_classes(tmp_path, limit, counts):
    labels = [0] * 8 + [3, 2] * 4 + [1]
    data = load(tmp_path, batches() | {"test_batch.bin": b"".join(record(x, i) for i, x in enumerate(labels))})
    images, found = held_out(data, limit)
    assert np.bincount(found, minlength=4).tolist() == counts
    assert [labels[i] for i in sorted(set(images[:, 0, 0, 0]))] == found
    assert np.array_equal(images, held_out(data, limit)[0])


def test_a_wrong_name_or_place_says_what_works(tmp_path, server):
    assert "did you mean cifar10?" in refusal(ImageData, "cifar", None)
    assert "needs env.data_dir" in refusal(ImageData, "imagenet", None)
    assert "needs env.data_dir" in refusal(ImageData, "cifar10", "")
    assert "does not exist; give cifar-10-binary.tar.gz" in refusal(load, tmp_path / "nowhere")
    assert "train/CLASS/IMAGE" in refusal(load, tmp_path, batches(), "imagenet")
    assert server.requests == 0
