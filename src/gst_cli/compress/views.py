"""NumPy views of CPU tensors, kept because making one costs as much as a small kernel."""

import weakref

import numpy as np
from torch import Tensor

_VIEWS: dict[int, tuple[int, np.ndarray]] = {}


def view(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory. A tensor that has been given other memory gets a new view."""
    known = _VIEWS.get(id(tensor))
    if known is not None and known[0] == tensor.data_ptr():
        return known[1]
    if not tensor.is_contiguous():
        raise ValueError("the fast path needs contiguous weights")
    array = tensor.detach().numpy()
    if known is None:
        weakref.finalize(tensor, _VIEWS.pop, id(tensor), None)
    _VIEWS[id(tensor)] = tensor.data_ptr(), array
    return array
