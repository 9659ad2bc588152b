"""One seeded generator for each source of randomness, so that none disturbs another."""

import enum

import numpy as np


class Source(enum.IntEnum):
    """The numbers are part of every seed's results: add to them, never change them."""

    INITIALISATION = 0
    EXPLORATION = 1
    REPLAY = 2
    ENVIRONMENT = 3
    EVALUATION = 4
    UPDATE = 5
    LINK = 6
    EVALUATED_ACTIONS = 7


def generator(seed: int, source: Source, worker: int = 0) -> np.random.Generator:
    key = (int(source), worker) if worker else (int(source),)
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


def draw_seed(source: np.random.Generator) -> int:
    """A seed for something that has its own kind of generator."""
    return int(source.integers(2**31))


def for_weights(seed: int) -> int:
    """The seed of the PyTorch generator that draws a learner's first weights."""
    return draw_seed(generator(seed, Source.INITIALISATION))
