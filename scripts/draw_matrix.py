"""Draw the README's picture of one small weight matrix: dense, tied, and tied and pruned."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from gst_cli.kernels.structures import XOR

BLOCK, BLOCKS, PRUNED = 4, 2, 6
TARGET = Path(__file__).resolve().parents[1] / "docs" / "plots" / "matrix.png"


def main() -> None:
    side, random = BLOCK * BLOCKS, np.random.default_rng(0)
    firsts = np.kron(BLOCK * np.arange(BLOCKS**2).reshape(BLOCKS, BLOCKS), np.ones((BLOCK, BLOCK), int))
    tied = firsts + np.tile(XOR[BLOCK].index, (BLOCKS, BLOCKS))  # the stored value that each entry takes
    values = random.uniform(-1, 1, side**2)
    smallest = np.argsort(abs(values[: tied.max() + 1]))[:PRUNED]
    panels = {
        "dense": values.reshape(side, side),
        f"tied, B = {BLOCK}": values[tied],
        "tied and pruned": np.where(np.isin(tied, smallest), np.nan, values[tied]),
    }
    figure, colours = Figure(figsize=(9, 3.7), layout="constrained"), colormaps["RdYlBu"].with_extremes(bad="white")
    for axes, (name, matrix) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        stored = len(np.unique(matrix[np.isfinite(matrix)]))
        axes.imshow(matrix, colours, vmin=-1.5, vmax=1.5)
        axes.set(title=f"{name}\n{stored} stored values, CR {1 - stored / side**2:.0%}", xticks=[], yticks=[])
        for place in zip(*np.nonzero(np.isfinite(matrix)), strict=True):
            axes.text(*place[::-1], f"{matrix[place]:.1f}", ha="center", va="center", size=8)
        for edge in np.arange(BLOCK, side, BLOCK) - 0.5 if name != "dense" else ():
            axes.axhline(edge, color="black")
            axes.axvline(edge, color="black")
    figure.savefig(TARGET, dpi=100)


if __name__ == "__main__":
    main()
