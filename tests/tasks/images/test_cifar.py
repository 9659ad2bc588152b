import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gst_cli.tasks.images import cifar
from tasks.images.samples import archive, batches, held_out, load, record, refusal, write

PIXEL = st.tuples(st.integers(0, 9), st.integers(0, 31), st.integers(0, 31), st.integers(0, 2), st.integers(1, 255))


@settings(max_examples=30, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(pixels=st.lists(PIXEL, min_size=1, max_size=6), cut=st.integers(1, 3072))
def test_whole_records_are_read_plane_by_plane_and_cut_ones_refused(tmp_path, pixels, cut):
    data = bytearray(3073 * len(pixels))
    for i, (label, row, column, channel, value) in enumerate(pixels):
        data[3073 * i] = label
        data[3073 * i + 1 + 1024 * channel + 32 * row + column] = value
    images, labels = held_out(load(tmp_path, batches() | {"test_batch.bin": data}))
    for image, found, (label, row, column, channel, value) in zip(images, labels, pixels, strict=True):
        assert (found, image[row, column, channel], image.sum()) == (label, value, value)
    assert "test_batch.bin has" in refusal(load, tmp_path, {"test_batch.bin": data[:-cut]})


def test_every_way_to_give_the_data_reads_the_same_and_writes_nothing(tmp_path):
    unpacked = write(tmp_path / "a/cifar-10-batches-bin", batches())
    packed = write(tmp_path / "b", {"cifar-10-binary.tar.gz": archive(batches())})
    before = sorted(tmp_path.rglob("*"))
    sets = [load(path) for path in (unpacked, unpacked.parent, packed, packed / "cifar-10-binary.tar.gz")]
    for data in sets:
        data.check()
        images, labels = held_out(data)
        assert (data.training_size, data.classes[3], labels) == (10, "cat", [3, 7])
        assert images[:, 5, 5, 1].tolist() == [30, 70]
    assert len({data.fingerprint for data in sets}) == 1
    assert sorted(tmp_path.rglob("*")) == before
    assert load(unpacked, {"test_batch.bin": record(3) * 2}).fingerprint != sets[0].fingerprint


def test_class_names_come_from_the_meta_file(tmp_path):
    meta = "\r\n".join("abcdefghij").encode() + b"\n\n"
    assert load(tmp_path, batches() | {"batches.meta.txt": meta}).classes == tuple("abcdefghij")


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("name", "data", "problem"),
    [
        ("data_batch_2.bin", record(1) + record(10), "label 10"),
        ("data_batch_3.bin", b"", "has 0 bytes"),
        ("data_batch_4.bin", None, "lacks"),
        ("data_batch_5.bin", record(1) * 4, "at most 10,000"),
        ("batches.meta.txt", b"cat\ndog\n", "names 2 classes"),
    ],
    ids=["label", "empty", "missing", "oversized", "meta"],
)
def test_a_bad_file_is_named(tmp_path, monkeypatch, packed, name, data, problem):
    monkeypatch.setattr(cifar, "MAX_FILE_BYTES", 10_000)
    files = {key: value for key, value in (batches() | {name: data}).items() if value is not None}
    message = refusal(load, tmp_path, {"cifar-10-binary.tar.gz": archive(files)} if packed else files)
    assert name in message
    assert problem in message


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-8] + bytes(8), lambda b: b"<html>"])
def test_a_damaged_archive_is_refused(tmp_path, damage):
    message = refusal(load, tmp_path, {"cifar-10-binary.tar.gz": damage(archive(batches()))})
    assert "cifar-10-binary.tar.gz is cut short" in message


@pytest.mark.parametrize("path", ["a", "a/cifar-10-batches-py", "b", "b/cifar-10-python.tar.gz"])
def test_the_pickled_version_is_refused(tmp_path, path):
    packed = archive({"data_batch_1": b"."}, "cifar-10-batches-py")
    write(tmp_path, {"a/cifar-10-batches-py/data_batch_1": b".", "b/cifar-10-python.tar.gz": packed})
    assert "get the binary version" in refusal(load, tmp_path / path)
