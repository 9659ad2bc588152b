"""Sums for a language model to complete, with an answer that can be checked."""

import re
from typing import NamedTuple

import numpy as np

ID = "arithmetic"
_EXAMPLE = "12+31=43\n"
_TERMS = range(10, 50)  # two digits, and so have their sums


class Problem(NamedTuple):
    prompt: str
    answer: int


def problem(a: int, b: int) -> Problem:
    return Problem(f"{_EXAMPLE}{a}+{b}=", a + b)


def all_prompts() -> list[str]:
    return [problem(a, b).prompt for a in _TERMS for b in _TERMS]


def draw(generator: np.random.Generator, count: int) -> list[Problem]:
    return [problem(a, b) for a, b in generator.integers(_TERMS.start, _TERMS.stop, (count, 2)).tolist()]


def reward(problem: Problem, completion: str) -> float:
    """1 if the completion's first number is the answer."""
    number = re.match(r" *([0-9]+)", completion)
    return float(number is not None and int(number[1]) == problem.answer)
