import io
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gst_cli.base.errors import InputError
from gst_cli.base.spaces import Spaces
from gst_cli.policy import observations

SPACES = Spaces.of_choices((3,), 2, 0, False)
ROWS = np.float32([[1.5, -2, 3e-4], [4, 5, 6]])


def saved(save, *arrays, **named):
    save(data := io.BytesIO(), *arrays, **named)
    return data.getvalue()


def read(folder, name, content, spaces=SPACES):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return observations.read(folder / name, spaces)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("episodes.npy", saved(np.save, ROWS.astype(">f8")[:, None])),
        ("one.npz", saved(np.savez_compressed, ROWS)),
        ("rollout.NPZ", saved(np.savez, actions=np.zeros(2), obs=ROWS)),
        ("numpy.txt", saved(np.savetxt, ROWS, header="x y z")),
        ("pandas.csv", ",0,1,2\n0,1.5,-2,3e-4\n1,4,5,6\n"),
        ("no index.csv", "0,1,2\n1.5,-2,3e-4\n4,5,6"),
        ("excel.csv", '\ufeffMy log;;\r\n\r\nx;y 2;z\r\n"1.5"; -2;3E-04;\r\n;;\r\n4;5;6;\r\n'),
        ("log.tsv", "x\ty\tz\n+1.5\t-2\t.0003\n4\t5\t6\n"),
    ],
    ids=lambda value: value if len(value) < 15 else "",
)
def test_file_is_read_as_people_save_it(tmp_path, name, content):
    np.testing.assert_array_equal(read(tmp_path, name, content), ROWS)


@settings(max_examples=25)
@given(
    arrays("f4", (4, 3), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)), st.sampled_from(",;\t ")
)
def test_table_keeps_every_number(tmp_path_factory, rows, mark):
    content = saved(np.savetxt, rows, delimiter=mark)
    np.testing.assert_array_equal(read(tmp_path_factory.getbasetemp(), "table.csv", content), rows)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pkl", pickle.dumps(ROWS), "must be a .npy"),
        ("a.npy", saved(np.save, np.array([{"x": 1}])), "pickled"),
        ("a.npy", saved(np.save, ROWS)[:-3], "damaged"),
        ("a.npy", b"", "damaged"),
        ("a.npy", saved(np.save, ROWS.T), r"shape \(3, 2\), but .* \(3,\)"),
        ("a.npy", saved(np.save, ROWS.astype(str)), "of type"),
        ("a.npz", saved(np.savez, x=ROWS, y=ROWS), "holds x, y"),
        ("a.csv", "x,y,z\n", "no observations"),
        ("a.csv", "1,5;2,5;3,5\n", "line 1 .*'1,5'"),
        ("a.csv", "1,2,3\n1,,3\n", "line 2"),
        ("a.csv", "#N/A,2,3\n1,2,3\n", "line 1 .*#N/A"),
        ("a.csv", "1,2,3\nx,y,z\n", "line 2"),
        ("a.csv", "time,x,y,z\n0,1,2,3\n", "line 2 .* 4 values, but an observation has 3"),
        ("a.csv", "1,2,3\n1,nan,3\n", r"observation\[1, 1\] is nan"),
        ("a.csv", "1,2,3".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_that_cannot_be_used_is_refused_by_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


def test_offset_is_taken_off_before_digits_are_lost_and_pixels_must_be_bytes(tmp_path):
    far = Spaces((1,), SPACES.low, SPACES.high, offset=np.array([1.7e9]))
    assert read(tmp_path, "a.csv", "1700000000.5\n", far).tolist() == [[0.5]]
    images, pixels = Spaces.of_choices((1, 2, 2), 2, 0, True), np.arange(8.0).reshape(2, 1, 2, 2)
    assert read(tmp_path, "a.npy", saved(np.save, pixels), images).tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(InputError, match="from 0 to 255"):
        read(tmp_path, "a.npy", saved(np.save, pixels / 255), images)
