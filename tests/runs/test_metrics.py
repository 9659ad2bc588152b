import numpy as np
import pytest

from gst_cli.base.errors import InputError
from gst_cli.runs import metrics

WRITTEN = "step,episode_return,format_version\n0,nan,1\n1000,-2.5,1\n2000,1234.125,1\n"
RESAVED = {
    "byte-order mark and CRLF": "\ufeff" + WRITTEN.replace("\n", "\r\n"),
    "CR": WRITTEN.replace("\n", "\r"),
    "no final newline": WRITTEN.rstrip(),
    "semicolons and decimal commas": WRITTEN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": WRITTEN.replace("-2.5", '"-2,5"').replace("1234.125", '"1234,125"'),
    "tabs": WRITTEN.replace(",", "\t"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in WRITTEN.splitlines()),
    "empty cells": WRITTEN.replace("nan", ""),
    "title and empty rows": f"My run,,\n\n{WRITTEN},,\n",
    "an empty column": WRITTEN.replace("\n", ",\n").rstrip(),
    "another order": "format_version,episode_return,Step\n1,nan,0\n1,-2.5,1E+03\n1,1234.125,2000.0\n",
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_file_that_was_saved_again_gives_the_same_numbers(tmp_path, form):
    (tmp_path / "metrics.csv").write_bytes(RESAVED[form].encode())
    columns = metrics.read(tmp_path / "metrics.csv", ["step", "episode_return"], optional=["absent"])
    np.testing.assert_equal(columns, {"step": [0, 1000, 2000], "episode_return": [np.nan, -2.5, 1234.125]})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (WRITTEN.replace("1000", '"1,000"'), "line 3 has step='1,000'"),
        ("step;episode_return;format_version\n1,000;2;1\n", "line 2 has step='1,000'"),
        ("step;episode_return;format_version\n1.000;2,5;1\n", "line 2 has step='1.000'"),
        (WRITTEN.replace(".", ","), "line 3 has 4 cells under 3 names"),
        (WRITTEN.replace("episode_return", "mine"), "no columns named episode_return"),
    ],
)
def test_a_number_that_could_be_misread_is_named(tmp_path, text, cause):
    (tmp_path / "metrics.csv").write_text(text)
    with pytest.raises(InputError, match=f"metrics.csv.*{cause}"):
        metrics.read(tmp_path / "metrics.csv", ["step", "episode_return"])
