"""From the actor that training runs to the bytes of a policy.gst."""

import numpy as np
import torch
from torch import Tensor

from gst_cli.base.spaces import Spaces
from gst_cli.nets.description import plain
from gst_cli.policy import container
from gst_cli.policy.actor import Actor
from gst_cli.policy.architecture import is_statistic
from gst_cli.policy.file import FORMAT_VERSION, Origin
from gst_cli.sync.bits import words


def _pack(values: Tensor) -> tuple[Tensor, Tensor | None]:
    """Flat values and their mask, or all the values and no mask if that is smaller. −0.0 counts as a value."""
    flat = values.flatten()
    kept = words(flat) != 0
    mask = torch.from_numpy(np.packbits(kept.numpy(), bitorder="little"))
    survivors = flat[kept]
    return (survivors, mask) if survivors.nbytes + mask.nbytes < flat.nbytes else (flat, None)


def encode(actor: Actor, spaces: Spaces, origin: Origin, dtype: torch.dtype) -> bytes:
    """`dtype` is the precision that the actor's weights were published in, so nothing is rounded here."""
    tensors = {"action_low": torch.tensor(spaces.low), "action_high": torch.tensor(spaces.high)}
    if spaces.offset is not None:
        tensors["observation_offset"] = torch.tensor(spaces.offset)
    for name, weight in actor.weights().items():
        tensors[name] = weight.detach().to("cpu", torch.float32 if is_statistic(name) else dtype)
        if name.endswith(".values"):
            tensors[name], mask = _pack(tensors[name])
            if mask is not None:
                tensors[name.replace("values", "mask")] = mask
    description = {
        "architecture": plain(actor.architecture),
        "observation_shape": spaces.observation_shape,
        "origin": plain(origin),
    }
    return container.encode(tensors, description, FORMAT_VERSION)
