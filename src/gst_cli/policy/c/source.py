"""The text of policy.c and policy.h. A user's words reach them only through `_quoted`, inside a comment."""

import functools
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gst_cli import __version__
from gst_cli.base.spaces import Spaces
from gst_cli.policy import label
from gst_cli.policy.c import kernels
from gst_cli.policy.c.program import Program

_SEAL = "/* Written by gst-run, which replaces this file only while the rest has the SHA-256 {} */\n"
_LABEL = re.compile(rf"^/\* {label.KEY} (.*) \*/$", re.MULTILINE)
_TYPES = {"f4": "float", "f8": "double", "u1": "uint8_t", "u2": "uint16_t", "i1": "int8_t"}
_LANE_BYTES = {"bf16": 4, "fp16": 2, "fp32": 4, "int8": 2}  # of a value in a vector register
_RECORD_BYTES = 56  # at most, of a gst_matrix or a gst_window where a pointer has 4
_STACK_BYTES = 512
_PER_LINE = 16


class Footprint(NamedTuple):
    constants: int
    code: int  # an allowance, which Thumb-2 code stays within
    ram: int  # with an allowance for the stack

    @property
    def flash(self) -> int:
        return self.constants + self.code


def footprint(program: Program) -> Footprint:
    constants = sum(array.nbytes for array in program.arrays.values()) + _RECORD_BYTES * len(program.records)
    each_value = 140 if program.precision == "fp16" else 60
    code = 1200 + 50 * len(program.body + program.head) + 800 * len(program.parts & {"conv", "max_pool"})
    for structure, is_masked in program.kernels:
        code += 100 + (1 if is_masked else 2) * (each_value * structure.values_per_block + 16 * structure.block**2)
    tile = program.tile_size * (2 if program.precision == "int8" else 4)
    return Footprint(constants, code, 4 * program.work_size + tile + _STACK_BYTES)


def input_type(spaces: Spaces) -> np.dtype:
    return np.dtype(np.uint8 if spaces.images else np.float32 if spaces.offset is None else np.float64)


def _quoted(text: str) -> str:
    """JSON in ASCII has no line breaks. Without * and ? it can neither end a comment nor hold a trigraph."""
    return text.replace("*", "\\u002a").replace("?", "\\u003f")


def _sealed(lines: Iterable[str]) -> bytes:
    text = "".join(f"{line}\n" for line in lines).encode("ascii")
    return _SEAL.format(hashlib.sha256(text).hexdigest()).encode() + text


def is_untouched(path: Path) -> bool:
    """Whether gst-run wrote it. Line ends that Git or an editor changed do not count."""
    first, _, rest = path.read_bytes().replace(b"\r\n", b"\n").partition(b"\n")
    return first + b"\n" == _SEAL.format(hashlib.sha256(rest).hexdigest()).encode()


def label_in(path: Path) -> str | None:
    found = _LABEL.search(path.read_text(encoding="utf-8", errors="replace"))
    return found[1] if found else None


@functools.cache
def _parts() -> dict[str, str]:
    text = resources.files(__package__).joinpath("parts.c").read_text(encoding="ascii")
    _, *pieces = re.split(r"^//- (\w+)\n", text, flags=re.MULTILINE)
    return {name: f"{code.rstrip()}\n" for name, code in zip(pieces[::2], pieces[1::2], strict=True)}


def _array(name: str, array: np.ndarray) -> Iterator[str]:
    array = array.view(np.uint16) if array.dtype == np.float16 else array
    words = [f"{value!s}f" for value in array] if array.dtype == np.float32 else list(map(str, array.tolist()))
    yield f"static const {_TYPES[array.dtype.str[1:]]} {name}[{len(array)}] = {{"
    yield from (",".join(words[start : start + _PER_LINE]) + "," for start in range(0, len(words), _PER_LINE))
    yield "};"


def _title(program: Program) -> str:
    origin = program.policy.origin
    task = _quoted(json.dumps(origin.env_id))
    return f"/* The policy for {task} at step {origin.step:d}, in {program.precision}, by gst-run {__version__}. */"


def _prototypes(program: Program) -> tuple[str, str]:
    observation = f"const {_TYPES[input_type(program.policy.spaces).str[1:]]} *observation"
    return f"void gst_policy({observation}, float *action)", f"void gst_policy_outputs({observation}, float *outputs)"


def _input_typedef(program: Program) -> str:
    return f"typedef {_TYPES[input_type(program.policy.spaces).str[1:]]} gst_policy_input;"


def _kernels(program: Program) -> Iterator[str]:
    parts, precision = _parts(), program.precision
    sums = "integer_sums" if precision == "int8" else "float_sums"
    yield from (parts[precision], parts[sums])
    yield f"static float gst_work[{program.work_size}];"
    yield f"static gst_input gst_tile[{program.tile_size}];\n"
    needed = {"matrix", *program.parts, *("masked" if kernel.is_masked else "whole" for kernel in program.kernels)}
    yield from (code for name, code in parts.items() if name in needed)
    yield from ("#ifdef GST_AVX2", f"#define GST_LANE {_LANE_BYTES[precision]}")
    yield from (parts["avx2"], parts[f"avx2_{precision}"], parts[f"avx2_{sums}"])
    for kernel in program.kernels:
        yield from kernels.avx2(kernel, is_integer=precision == "int8")
    yield "#endif\n"
    for kernel in program.kernels:
        yield from (*kernels.portable(kernel), "")


def _function(prototype: str, statements: Iterable[str]) -> list[str]:
    return ["", prototype, "{", *(f"    {statement}" for statement in statements), "}"]


def code(program: Program) -> bytes:
    """It stands alone, so it may be renamed, and compiled without its header."""
    act, give_outputs = _prototypes(program)
    count, run = program.policy.architecture.network.output_size, "gst_network(observation);"
    copy = f"for (int32_t i = 0; i < {count}; ++i) outputs[i] = {program.outputs.at()};"
    return _sealed(
        [
            _title(program),
            f"/* {label.KEY} {_quoted(label.encode(program.policy))} */\n",
            _parts()["opening"],
            *(_input_typedef(program), f"{act};", f"{give_outputs};\n"),
            *_kernels(program),
            *(line for name, array in program.arrays.items() for line in _array(name, array)),
            *program.records,
            *_function("static void gst_network(const gst_policy_input *restrict observation)", program.body),
            *_function(act, [run, *program.head]),
            *_function(give_outputs, [run, copy]),
        ]
    )


def header(program: Program) -> bytes:
    policy, needs = program.policy, footprint(program)
    spaces, (act, give_outputs) = policy.spaces, _prototypes(program)
    choice = f"a choice from {spaces.low} to {spaces.high}"
    bounded = f"{'choices ' * spaces.discrete}of shape {list(spaces.low.shape)}, within the task's bounds"
    actions = choice if spaces.discrete and not spaces.choices else bounded
    shape = f"of shape {list(spaces.observation_shape)}, row by row, as the task gives it"
    macros = [
        ("OBSERVATION_SIZE", spaces.observation_size, shape),
        ("ACTION_SIZE", spaces.low.size, actions),
        ("OUTPUT_SIZE", policy.architecture.network.output_size, f"of the network, before its {policy.head} head"),
        ("INT8", int(program.precision == "int8"), "whether its weights were rounded to 8 bits"),
        ("CONSTANT_BYTES", needs.constants, "weights, masks and statistics"),
        ("FLASH_BYTES", needs.flash, "those, and an allowance for the code on a Cortex-M; libm is extra"),
        ("RAM_BYTES", needs.ram, f"static working memory, and {_STACK_BYTES} for the stack; there is no heap"),
    ]
    return _sealed(
        [
            _title(program),
            "#ifndef GST_POLICY_H\n#define GST_POLICY_H\n\n#include <stdint.h>\n",
            *(f"#define GST_POLICY_{name} {value} /* {meaning} */" for name, value, meaning in macros),
            f"\n{_input_typedef(program)}\n",
            '#ifdef __cplusplus\nextern "C" {\n#endif\n',
            "/* Both use the same static memory, so make one call at a time. Neither checks its input for NaN. */",
            f"{act};",
            f"{give_outputs}; /* such as logits to sample from */\n",
            "#ifdef __cplusplus\n}\n#endif\n\n#endif",
        ]
    )
