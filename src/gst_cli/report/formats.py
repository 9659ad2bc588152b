"""Rows of cells as plain text, Markdown, LaTeX and CSV. A name stays text in each, whatever it holds."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # or the \\ before them would take them for its argument
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
}
_BEYOND_LATEX = re.compile("[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")  # what pdfLaTeX cannot set in its default fonts


class Figure(str):
    """A cell of numbers that the report wrote itself."""


Row = Sequence[str]


def _code(character: str) -> str:
    return character.encode("unicode_escape").decode()


def printable(text: str) -> str:
    r"""On one line: a newline reads \n."""
    return "".join(character if character.isprintable() else _code(character) for character in text)


def markdown_text(text: str) -> str:
    if isinstance(text, Figure):
        return text
    return re.sub(r"[\\`*_\[\]|~$&<>]", lambda sign: _ENTITIES.get(sign[0], f"\\{sign[0]}"), printable(text))


def latex_text(text: str) -> str:
    if isinstance(text, Figure):
        return text.replace("%", r"\%").replace("-", "$-$")
    text = _BEYOND_LATEX.sub(lambda sign: _code(sign[0]), text)
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(character, character) for character in text))


def _figure_columns(rows: Sequence[Row]) -> list[bool]:
    return [any(isinstance(cell, Figure) for cell in column) for column in zip(*rows, strict=True)]


def _padded(rows: Sequence[Row], to_right: Sequence[bool]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if right else str.ljust for right in to_right]
    return [[pad(cell, width) for cell, pad, width in zip(row, pads, widths, strict=True)] for row in rows]


def plain(rows: Sequence[Row]) -> str:
    """Here and below, the first row is the header."""
    padded = _padded([list(map(printable, row)) for row in rows], _figure_columns(rows))
    return "\n".join("  ".join(row).rstrip() for row in padded)


def markdown(rows: Sequence[Row]) -> str:
    header, *body = ([markdown_text(cell) for cell in row] for row in rows)
    rule = ["---:" if right else "---" for right in _figure_columns(rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def latex(rows: Sequence[Row]) -> str:
    """A booktabs tabular. To save width, the first column becomes headings."""
    columns = "".join("r" if right else "l" for right in _figure_columns(rows)[1:])
    header, *body = (" & ".join(map(latex_text, row[1:])) + r" \\" for row in rows)
    lines, heading = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header], None
    for row, line in zip(rows[1:], body, strict=True):
        if row[0] != heading:
            heading = row[0]
            lines += [r"\midrule", rf"\multicolumn{{{len(columns)}}}{{l}}{{\textit{{{latex_text(heading)}}}}} \\"]
        lines.append(line)
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _csv_cell(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from taking text for a formula."""
    if isinstance(cell, str) and (cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(tuple("=+-@"))):
        return f"'{cell}"
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def comma_separated(rows: Iterable[Iterable[object]]) -> str:
    """Numbers in full precision; a value that does not exist is empty."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()
