"""A list of kernel calls that is written once and run many times, with no Python between the calls and no GIL."""

import array
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gst_cli.kernels.jit import Kernel, kernel
from gst_cli.kernels.simd import POINTER

_ARGUMENTS = 16
_OFFSETS = 1 << 48  # more than any address
# A step's parameters are annotated with `int` or one of these. To mypy they are anything.
Floats: Any = POINTER
Indices: Any = types.CPointer(types.int32)
Flags: Any = types.CPointer(types.uint8)
Real = int  # the bits of a float32, which `real` reads


@dataclass(frozen=True, slots=True)
class Place:
    """An address in bytes: from one of the bases that a run is given, which count from 1, or else absolute."""

    offset: int
    base: int = 0

    def __add__(self, words: int) -> "Place":
        return Place(self.offset + 4 * words, self.base)


class Step:
    """A kernel whose parameters each take one machine word, so that a tape calls all steps alike."""

    def __init__(self, function: Kernel, variant: str, sums: bool) -> None:
        kinds = inspect.get_annotations(function)
        self._signature = types.void(*(types.int64 if kind is int else kind for kind in list(kinds.values())[:-1]))
        self._address = 0
        self.arity = len(self._signature.args)
        self.dispatcher: Any = kernel(variant, sums=sums)(function)

    def compile(self) -> int:
        """Or load it. Gives its address."""
        self._address = (
            self._address or types.CompileResultWAP(self.dispatcher.get_compile_result(self._signature)).address
        )
        return self._address


def step(variant: str = "", *, sums: bool = False) -> Callable[[Kernel], Step]:
    return lambda function: Step(function, variant, sums)


@intrinsic
def real(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(32)), ir.FloatType())

    return types.float32(types.int64), emit


@intrinsic
def _call(_: Any, words: Any) -> Any:
    """The function at the first word, with the others. In C's calling conventions it ignores those it does not take."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        word, data = ir.IntType(64), context.make_array(words)(context, builder, args[0]).data
        address, *given = (builder.load(builder.gep(data, [word(n)])) for n in range(1 + _ARGUMENTS))
        builder.call(builder.inttoptr(address, ir.FunctionType(ir.VoidType(), [word] * _ARGUMENTS).as_pointer()), given)

    return types.void(words), emit


@kernel()
def _run(calls: np.ndarray, bases: np.ndarray) -> None:
    """Each call is its number of words and then those: an offset in the low bits, and a base's number above."""
    words, start = np.zeros(1 + _ARGUMENTS, np.int64), 0
    while start < len(calls):
        for i in range(calls[start]):
            word = calls[np.uint64(start + 1 + i)]
            words[i] = (word & _OFFSETS - 1) + bases[np.uint64(word // _OFFSETS)]
        _call(words)
        start += 1 + calls[start]


def _word(argument: Place | float) -> int:
    if isinstance(argument, float):
        return int(np.float32(argument).view(np.uint32))
    offset, base = (argument.offset, argument.base) if isinstance(argument, Place) else (int(argument), 0)
    assert 0 <= offset < _OFFSETS
    return base * _OFFSETS + offset


class Tape:
    """Nothing checks a step's addresses and sizes. Whoever writes a tape answers for them, and keeps them alive."""

    def __init__(self) -> None:
        self._written = array.array("q")

    def add(self, step: Step, *arguments: Place | float) -> None:
        assert len(arguments) == step.arity <= _ARGUMENTS
        self._written.extend((1 + step.arity, step.compile(), *map(_word, arguments)))

    @functools.cached_property
    def _calls(self) -> np.ndarray:
        return np.frombuffer(self._written, np.int64)

    def run(self, *bases: int) -> None:
        _run(self._calls, np.array((0, *bases), np.int64))
