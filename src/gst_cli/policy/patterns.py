"""Drawings of a policy's matrices. Rows are outputs and columns are inputs, each with its kernel positions."""

import io
import itertools
import string
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gst_cli.base import files
from gst_cli.policy.matrix import Matrix

SHADES = " .:-=+*#%@"  # from none kept to all
_ROWS, _COLUMNS = 8, 64
_MOST_PIXELS = 1024  # along a side
_SOFTWARE = "gst-run inspect"


def _entries(matrix: Matrix) -> np.ndarray:
    return np.moveaxis(matrix.expanded(), (-1, -2), (0, 1)).reshape(matrix.outputs, -1)


def _title(name: str, matrix: Matrix, entries: np.ndarray) -> str:
    return f"layer {name}: {matrix.structure.name}, {np.count_nonzero(entries) / entries.size:.0%} of entries kept"


def as_text(name: str, matrix: Matrix) -> list[str]:
    """The share that is kept in each patch of the matrix, and beside it which entries of a block share a value."""
    shares = (entries := _entries(matrix)) != 0
    for axis, most in enumerate((_ROWS, _COLUMNS)):
        parts = np.array_split(shares, min(most, shares.shape[axis]), axis)
        shares = np.stack([part.mean(axis) for part in parts], axis)
    levels = np.where(shares == 1, len(SHADES) - 1, np.ceil(shares * (len(SHADES) - 2))).astype(int)
    patches = [f"|{''.join(SHADES[level] for level in row)}|" for row in levels]
    block = [" ".join(string.ascii_lowercase[value] for value in row) for row in matrix.structure.index]
    lines = itertools.zip_longest(patches, block if len(block) > 1 else [], fillvalue="")
    return [_title(name, matrix, entries), *(f"  {a:{len(patches[0])}}  {b}".rstrip() for a, b in lines)]


def as_png(matrices: Mapping[str, Matrix]) -> bytes:
    """Each entry in red or blue by its sign, and white if it is pruned."""
    from matplotlib.figure import Figure

    columns = 1 if len(matrices) < 3 else 2 if len(matrices) < 9 else 4
    figure = Figure(figsize=(7 * columns, 4 * -(-len(matrices) // columns)), layout="constrained")
    for number, (name, matrix) in enumerate(matrices.items(), 1):
        axes, entries = figure.add_subplot(-(-len(matrices) // columns), columns, number), _entries(matrix)
        height, width = entries.shape
        shown = entries[:: -(-height // _MOST_PIXELS), :: -(-width // _MOST_PIXELS)]
        limit = float(np.quantile(np.abs(shown), 0.98)) or 1.0
        looks = {"cmap": "bwr", "aspect": "auto", "interpolation": "nearest", "extent": (0, width, height, 0)}
        axes.imshow(shown, vmin=-limit, vmax=limit, **looks)  # type: ignore[arg-type]
        axes.set(title=_title(name, matrix, entries), xlabel="input", ylabel="output")
    figure.savefig(image := io.BytesIO(), format="png", dpi=110, metadata={"Software": _SOFTWARE})
    return image.getvalue()


def is_our_png(path: Path) -> bool:
    return f"tEXtSoftware\0{_SOFTWARE}".encode() in files.head(path, 256)
