"""Version 1 of the policy file and the checkpoint named a network by its kind and sizes. This gives its description."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from gst_cli.base.parsing import Length, PositiveInt, parse
from gst_cli.nets import catalogue
from gst_cli.nets.description import plain


@dataclass(frozen=True)
class _File:
    kind: str
    sizes: Annotated[tuple[PositiveInt, ...], Length(2, 1024)]
    structures: Annotated[tuple[str, ...], Length(0, 1024)]
    normalized: bool
    observation_shape: Annotated[tuple[PositiveInt, ...], Length(0, 16)]


def architecture(
    sizes: Sequence[int],
    structures: Sequence[str],
    normalized: bool,
    head: str = "tanh",
    body: str = "mlp",
    image_shape: Sequence[int] = (),
) -> dict[str, Any]:
    """`sizes` are the observation's, then the outputs of each linear layer."""
    inputs, *hidden, outputs = sizes
    if body == "mlp":
        network = catalogue.mlp(inputs, hidden, outputs)
    elif math.prod(image_shape) == inputs:
        network = catalogue.FOR_IMAGES[body](image_shape, hidden, outputs)
    else:
        raise ValueError("its network does not fit its observations and actions")
    return {"network": plain(network.with_structures(structures)), "head": head, "normalized": normalized}


def upgraded(header: dict[str, Any]) -> dict[str, Any]:
    """A policy file's header, as version 2 has it."""
    old = parse(_File, header)
    head, _, body = old.kind.partition("_")
    described = architecture(old.sizes, old.structures, old.normalized, head, body, old.observation_shape)
    return header | {"architecture": described}
