import csv
import html
import io
import math
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from gst_cli.report import formats
from gst_cli.report.formats import Figure

NAMES = [
    "a|b",
    "_a_",
    "5%",
    "&amp;",
    "$x$",
    "a\\|b\\",
    "<b>",
    "a\nb",
    "=1+1",
    "+1",
    "-1",
    "@a",
    "[a](b)",
    "*`a`~^#{",
    "é猫",
]


def test_names_stay_text_in_markdown():
    page = MarkdownIt().enable("table").render(formats.markdown([("name", "n"), *((name, "1") for name in NAMES)]))
    cells = re.findall("<td>([^<]*)</td>", page)
    assert list(map(html.unescape, cells[::2])) == [name.replace("\n", "\\n") for name in NAMES]
    assert cells[1::2] == ["1"] * len(NAMES)


def test_names_are_no_formulas_in_csv_and_negative_numbers_stay_numbers():
    names = ["=1+1", "+1", "-1", "@a", "\t1", " =1"]
    text = formats.comma_separated([[*names, 'a,"b"\r\n', "a=-1", -0.1 - 0.2, math.nan]])
    expected = [*(f"'{name}" for name in names), 'a,"b"\r\n', "a=-1", "-0.30000000000000004", ""]
    assert list(csv.reader(io.StringIO(text, newline=""))) == [expected]


def test_names_are_escaped_in_latex_and_figures_get_a_minus():
    assert formats.latex_text("[a_b|5%&$\\<--") == r"{[}a\_b\textbar{}5\%\&\$\textbackslash{}\textless{}-{}-"
    assert formats.latex_text(Figure("-5%")) == r"$-$5\%"


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="needs pdflatex")
def test_latex_compiles_whatever_the_names(tmp_path):
    names = [*NAMES, "".join(map(chr, range(300)))]
    table = formats.latex([("task", "group", "n"), *((name, name, Figure("-1 [-2, +3]")) for name in names)])
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(preamble + table + r"\end{document}")
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=tmp_path, check=True)
