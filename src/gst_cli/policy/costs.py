"""What a policy holds, and what it costs to run and to train, beside the same network dense."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gst_cli.base.errors import InputError, notify
from gst_cli.compress.counting import Passes, products
from gst_cli.nets.description import Place
from gst_cli.policy.architecture import is_statistic
from gst_cli.policy.c import source
from gst_cli.policy.c.program import Program
from gst_cli.policy.matrix import PRECISIONS, mask_pays
from gst_cli.policy.runtime import Policy

_FLOAT_BYTES = 4
_ONE_EXAMPLE = Passes(batch_size=1, forward=1, backward=1, trained=1, target_updates=0)


@dataclass(frozen=True)
class Row:
    layer: str
    kind: str
    shape: str
    structure: str
    stored_values: int
    dense_values: int
    bytes: int  # in policy.gst
    dense_bytes: int  # in fp32
    multiply_adds_in_c: int = 0  # for one action, as are the next two
    multiply_adds_tied_and_pruned: int = 0
    multiply_adds_dense: int = 0


def _vectors(policy: Policy, name: str) -> tuple[int, int]:
    """How many values a layer has beside its matrix, and their bytes."""
    own = {key: weight.size for key, weight in policy.weights.items() if name in (key, key.rpartition(".")[0])}
    own.pop(f"{name}.values", None)
    width = PRECISIONS[policy.precision]
    return sum(own.values()), sum(size * (_FLOAT_BYTES if is_statistic(key) else width) for key, size in own.items())


def _vector_row(policy: Policy, name: str, kind: str, shape: str) -> Row:
    count, size = _vectors(policy, name)
    return Row(name, kind, shape, "", count, count, size, _FLOAT_BYTES * count)


def _matrix_row(policy: Policy, place: Place) -> Row:
    matrix, uses = policy.matrices[place.name], math.prod(place.outputs[1:])
    kept, width = matrix.values != 0, PRECISIONS[policy.precision]
    stored = int(np.count_nonzero(matrix.values.view(np.uint32)))  # the file keeps −0.0
    size = stored * width + -(-kept.size // 8) if mask_pays(stored, kept.size, policy.precision) else kept.size * width
    biases, bias_bytes = _vectors(policy, place.name)
    count = products(kept, matrix.structure, matrix.inputs, matrix.outputs)
    in_c = count.pruned if mask_pays(int(kept.sum()), kept.size, policy.precision) else count.dense
    return Row(
        place.name,
        place.operation.op,
        "x".join(map(str, (matrix.outputs, matrix.inputs, *matrix.positions))),
        matrix.structure.name,
        int(kept.sum()) + biases,
        matrix.entries + biases,
        size + bias_bytes,
        _FLOAT_BYTES * (matrix.entries + biases),
        *(uses * each for each in (in_c, count.tied_and_pruned, count.dense)),
    )


def rows(policy: Policy) -> list[Row]:
    found = [_vector_row(policy, "normalizer", "normalizer", str(len(policy.architecture.network.vector_columns)))]
    for place in policy.architecture.network.leaves:
        if place.name in policy.matrices:
            found.append(_matrix_row(policy, place))
        else:
            found.append(_vector_row(policy, place.name, place.operation.op, str(place.inputs[0])))
    found.append(_vector_row(policy, "log_std", "spread", str(policy.spaces.action_size)))
    return [row for row in found if row.dense_values]


def update_by_layer(policy: Policy) -> dict[str, dict[str, dict[str, float]]]:
    """As a summary's `per_update_by_layer`, for one example's way forward and back through this network, in fp32."""
    layers, last = {}, list(policy.matrices)[-1]
    for row in rows(policy):
        if row.layer in policy.matrices:
            ends = {"is_first": row.layer == "0", "is_last": row.layer == last}
            ways = {
                "dense": (row.dense_values, row.multiply_adds_dense),
                "tied_and_pruned": (row.stored_values, row.multiply_adds_tied_and_pruned),
            }
            layers[row.layer] = {
                way: dataclasses.asdict(_ONE_EXAMPLE.cost(_FLOAT_BYTES * values, multiply_adds, **ends))
                for way, (values, multiply_adds) in ways.items()
            }
    return layers


def in_c(policy: Policy) -> dict[str, dict[str, Any]]:
    """By the weights' type. The size of int8 does not depend on its calibration."""
    try:
        programs = Program(policy), Program(policy, dict.fromkeys(policy.matrices, 1.0))
    except InputError as error:
        notify(str(error))
        return {}
    needs = {program.precision: source.footprint(program) for program in programs}
    return {name: {"flash_bytes": each.flash, "ram_bytes": each.ram} for name, each in needs.items()}
