"""The C that multiplies by a matrix, written out for one structure. Its macros are in parts.c."""

from collections.abc import Iterator
from typing import NamedTuple

from gst_cli.kernels.structures import XOR, Structure
from gst_cli.policy.c.packing import CHUNK


class Kernel(NamedTuple):
    structure: Structure
    is_masked: bool

    @property
    def name(self) -> str:
        return f"gst_{self.structure.name}{'_pruned' * self.is_masked}"


def _uses(structure: Structure, value: int) -> list[tuple[int, int]]:
    """The output slice and the input slice of each entry that takes this value."""
    return [(i, row.index(value)) for i, row in enumerate(structure.index) if value in row]


def _numbered(letter: str, count: int, value: str = "") -> str:
    return ", ".join(f"{letter}{number}{value and ' = '}{value}" for number in range(count))


def _each_chunk(block: int) -> str:
    return f"for (gst_input *x = gst_tile; x < end; x += {CHUNK * block}) {{"


def _loops(kernel: Kernel, sums: str, each_chunk: list[str], each_column: list[str]) -> Iterator[str]:
    yield "    const gst_weight *w = m->values;"
    if kernel.is_masked:
        yield "    const uint8_t *mask = m->mask;"
    yield "    for (int32_t columns = m->columns, left = columns; left; --left, ++y) {"
    yield f"        {sums};"
    yield f"        {_each_chunk(kernel.structure.block)}"
    yield from (f"            {line}" for line in each_chunk)
    yield "        }"
    yield from (f"        {line}" for line in each_column)
    yield "    }"
    yield "}"


def _opening(kernel: Kernel, suffix: str = "") -> Iterator[str]:
    yield f"static void {kernel.name}{suffix}(const gst_matrix *m, float *y)"
    yield "{"
    yield f"    const gst_input *const end = gst_tile + m->chunks * {CHUNK * kernel.structure.block};"


def portable(kernel: Kernel) -> Iterator[str]:
    """It visits only the values that are kept, and loads each once for all of its entries."""
    structure, each = kernel.structure, "GST_EACH_KEPT" if kernel.is_masked else "GST_EACH"
    products = [
        f"{each}({' '.join(f's{i} += v * at[{CHUNK * j}];' for i, j in _uses(structure, value))})"
        for value in range(structure.values_per_block)
    ]
    yield from _opening(kernel)
    yield from ("#ifdef GST_AVX2", f"    if (gst_has_avx2) {{ {kernel.name}_avx2(m, y); return; }}", "#endif")
    stores = [f"y[{i} * columns] = (float)s{i};" for i in range(structure.block)]
    yield from _loops(kernel, f"gst_sum {_numbered('s', structure.block, '0')}", products, stores)


def _hadamard(letter: str, block: int) -> list[str]:
    distances = [1 << level for level in range(block.bit_length() - 1)]
    pairs = ([(i, i + distance) for i in range(block) if not i & distance] for distance in distances)
    return [" ".join(f"GST_BUTTERFLY({letter}{a}, {letter}{b})" for a, b in level) for level in pairs]


def _transformed_inputs(block: int) -> Iterator[str]:
    yield _each_chunk(block)
    for j in range(block):
        yield f"    gst_vector x{j} = _mm256_mul_ps(_mm256_loadu_ps(x + {CHUNK * j}), _mm256_set1_ps({1 / block}f));"
    yield from (f"    {line}" for line in _hadamard("x", block))
    yield from (f"    _mm256_storeu_ps(x + {CHUNK * j}, x{j});" for j in range(block))
    yield "}"


def avx2(kernel: Kernel, *, is_integer: bool) -> Iterator[str]:
    """It puts the zeros back, 8 values at a time. An XOR block then takes B products, in the Walsh–Hadamard basis."""
    structure, block = kernel.structure, kernel.structure.block
    take = "GST_NEXT_KEPT" if kernel.is_masked else "GST_NEXT"
    products, stores = [], []
    yield "GST_AVX2"
    yield from _opening(kernel, "_avx2")
    if block > 1 and structure is XOR[block] and not is_integer:  # transformed inputs would not fit 16 bits
        yield from (f"    {line}" for line in _transformed_inputs(block))
        products += [f"{take}(v{value})" for value in range(block)]
        products += [*_hadamard("v", block), *(f"GST_ADD_PRODUCT(s{i}, v{i}, x + {CHUNK * i})" for i in range(block))]
        stores += _hadamard("s", block)
    else:
        for value in range(structure.values_per_block):
            uses = (f"GST_ADD_PRODUCT(s{i}, v{value}, x + {CHUNK * j})" for i, j in _uses(structure, value))
            products += [f"{take}(v{value})", " ".join(uses)]
    for first in range(0, block, 4):
        stores.append(f"const __m128 t{first} = gst_totals({', '.join(f's{(first + k) % block}' for k in range(4))});")
        stores += [f"y[{i} * columns] = t{first}[{i - first}];" for i in range(first, min(first + 4, block))]
    yield from _loops(kernel, f"gst_vector {_numbered('s', block, 'GST_ZERO')}", products, stores)
