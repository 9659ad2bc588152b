"""Structures: which entries of a B×B block share one stored value. Conversions: the pairs a phase shift joins.

A layer's features are cut into B contiguous slices, and a block takes one feature from each slice.
"""

from collections.abc import Callable
from dataclasses import dataclass

BLOCK_SIZES = (1, 2, 4, 8, 16)


@dataclass(frozen=True, eq=False)
class Structure:
    name: str
    index: tuple[tuple[int, ...], ...]  # [output slice][input slice] → the stored value that the entry takes

    @property
    def block(self) -> int:
        return len(self.index)

    @property
    def values_per_block(self) -> int:
        return max(map(max, self.index)) + 1

    @property
    def sharing(self) -> int:
        """Entries per stored value."""
        return self.block**2 // self.values_per_block

    def width(self, features: int) -> int:
        """Features per slice, the last slices being padded with zeros."""
        return -(-features // self.block)

    def stored_shape(self, in_features: int, out_features: int) -> tuple[int, int, int]:
        return self.values_per_block, self.width(in_features), self.width(out_features)

    def __reduce__(self) -> tuple[Callable[[str], "Structure"], tuple[str]]:
        """Structures are told apart by identity, so a copy is the same one."""
        return _named, (self.name,)


def _named(name: str) -> Structure:
    return STRUCTURES[name]


def _structure(name: str, block: int, value_of: Callable[[int, int], int]) -> Structure:
    return Structure(name, tuple(tuple(value_of(i, j) for j in range(block)) for i in range(block)))


def _circulant(block: int) -> Structure:
    return _structure(f"circulant{block}" if block > 1 else "dense", block, lambda i, j: (j - i) % block)


CIRCULANT = {block: _circulant(block) for block in BLOCK_SIZES}
DENSE = CIRCULANT[1]
BLOCK2_FRIENDLY_BLOCK4 = _structure("block2_friendly_block4", 4, lambda i, j: i ^ j)
XOR = {1: DENSE, 2: CIRCULANT[2], 4: BLOCK2_FRIENDLY_BLOCK4}
XOR |= {block: _structure(f"xor{block}", block, lambda i, j: i ^ j) for block in (8, 16)}
BLOCK4_FRIENDLY_BLOCK2 = _structure("block4_friendly_block2", 4, lambda i, j: i % 2 * 4 + j % 2 * 2 + (i ^ j) // 2)
CIRCULANT2_QUADRANTS = _structure("circulant2_quadrants", 4, lambda i, j: i // 2 * 4 + j // 2 * 2 + (i ^ j) % 2)

STRUCTURES = {
    structure.name: structure
    for structure in (
        *CIRCULANT.values(),
        *XOR.values(),
        BLOCK4_FRIENDLY_BLOCK2,
        CIRCULANT2_QUADRANTS,
    )
}

_BLOCK4_CONVERSIONS = {
    "projection": (CIRCULANT[4], CIRCULANT2_QUADRANTS),
    "block4_friendly_block2": (CIRCULANT[4], BLOCK4_FRIENDLY_BLOCK2),
    "block2_friendly_block4": (BLOCK2_FRIENDLY_BLOCK4, CIRCULANT2_QUADRANTS),
}
FOR_ANY_BLOCK = ("auto", "release", "xor")
CONVERSIONS = (*FOR_ANY_BLOCK, *_BLOCK4_CONVERSIONS)


def phases(conversion: str, block: int) -> tuple[Structure, Structure]:
    """The structures before and after the phase shift."""
    if conversion == "auto":
        conversion = "block2_friendly_block4" if block == 4 else "release"
    if conversion == "release":
        return CIRCULANT[block], DENSE
    if conversion == "xor":
        return XOR[block], DENSE
    if block != 4:
        raise ValueError(f"the conversion {conversion} needs blocks of 4, got {block}")
    return _BLOCK4_CONVERSIONS[conversion]
