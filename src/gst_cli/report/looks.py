"""Which groups a plot names, and how each is drawn. A label looks the same in every panel and plot."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gst_cli.report.results import Result

# Okabe and Ito's colours, which colour-blind readers tell apart, without the yellow that white paper swallows.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
_LINES: tuple[Literal["-", "--"], ...] = ("-", "--")
_MARKERS = "o^Dv<>PXph*d"


class Look(NamedTuple):
    colour: str
    line: Literal["-", "--"]
    marker: str


OTHER = Look("0.78", "-", ".")
_DENSE = Look("black", "-", "s")
_LOOKS = [
    Look(colour, line, marker)
    for (line, colour), marker in zip(itertools.product(_LINES, _COLOURS), _MARKERS, strict=True)
]


def _by_merit(results: Sequence[Result]) -> list[Result]:
    """The best dense group, a spread of those that none beats in both return and CR, and then the rest by return."""
    by_return = sorted(results, key=lambda result: -result.mean.value)
    frontier, highest = [], -math.inf
    for result in by_return:
        if not result.group.is_dense and result.compression_avg.value > highest:
            frontier.append(result)
            highest = result.compression_avg.value
    spread = np.linspace(0, len(frontier) - 1, min(len(frontier), len(_COLOURS))).round().astype(int)
    dense = [result for result in by_return if result.group.is_dense]
    return [*dense[:1], *(frontier[index] for index in spread), *by_return]


def choose(tasks: Iterable[Sequence[Result]]) -> dict[str, Look]:
    """By label. When there are more than can be told apart, the tasks take turns to name one."""
    tasks = list(tasks)
    is_dense = {result.group.label: result.group.is_dense for results in tasks for result in results}
    named = list(is_dense)
    if len(named) > len(_LOOKS) + any(is_dense.values()):
        turns = itertools.chain(*itertools.zip_longest(*map(_by_merit, tasks)))
        best = list(dict.fromkeys(result.group.label for result in turns if result))
        named = [label for label in named if label in best[: len(_COLOURS) + any(is_dense.values())]]
    black = next((label for label in named if is_dense[label]), None)
    looks = iter(_LOOKS)
    return {label: _DENSE if label == black else next(looks) for label in named}
