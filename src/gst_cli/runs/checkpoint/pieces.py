"""A ring of rows that never change, saved as pieces so that each row is written once."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gst_cli.base.state import Ring
from gst_cli.runs.checkpoint import tensors

PIECE_BYTES = 16 << 20
_MAX_SMALL_PIECES = 2000
_HEADER_BYTES = 1 << 16

Piece = dict[str, Any]  # first, end, bytes and sha256


def path_of(directory: Path, piece: Piece) -> Path:
    return directory / f"rows-{piece['first']:012d}-{piece['end']:012d}.safetensors"


def _row_bytes(ring: Ring) -> int:
    return sum(column.nbytes for column in ring.columns.values()) // ring.capacity


def _spans(ring: Ring, first: int) -> Iterator[tuple[int, int]]:
    """Cut the rows from `first` on, at the size limit and where the ring wraps."""
    while first < ring.written:
        wrap = first - first % ring.capacity + ring.capacity
        end = min(first + max(PIECE_BYTES // _row_bytes(ring), 1), wrap, ring.written)
        yield first, end
        first = end


def _rows(ring: Ring, first: int, end: int) -> dict[str, np.ndarray]:
    start = first % ring.capacity
    return {name: column[start : start + end - first] for name, column in ring.columns.items()}


def save(directory: Path, ring: Ring, saved: list[Piece]) -> list[Piece]:
    """Write the rows that `saved` lacks. Gives the pieces that hold the ring now."""
    oldest = max(ring.written - ring.capacity, 0)
    pieces = [piece for piece in saved if piece["end"] > oldest]
    small = sum(piece["bytes"] < PIECE_BYTES // 2 for piece in pieces)
    if small > _MAX_SMALL_PIECES:  # very frequent checkpoints: write the ring anew, in full-sized pieces
        pieces = []
    directory.mkdir(exist_ok=True)
    for first, end in _spans(ring, pieces[-1]["end"] if pieces else oldest):
        piece = {"first": first, "end": end}
        rows = {name: torch.from_numpy(column) for name, column in _rows(ring, first, end).items()}
        pieces.append(piece | tensors.write(path_of(directory, piece), rows))
    return pieces


def load(directory: Path, ring: Ring, piece: Piece) -> None:
    rows = tensors.read(path_of(directory, piece), piece, PIECE_BYTES + _row_bytes(ring) + _HEADER_BYTES)
    for name, column in _rows(ring, piece["first"], piece["end"]).items():
        column[:] = rows[name].numpy()
