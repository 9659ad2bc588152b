"""The lossy baselines. Each decides what is published next; the receiver then holds exactly that."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from gst_cli.base.state import Stateful
from gst_cli.sync import patch, quantized
from gst_cli.sync.bits import Bits

METHODS = ("topk", "layerwise", "threshold", "adaptive", "sign", "quantize")
_THRESHOLD_RANGE = (1e-12, 1e6)


@dataclass(frozen=True)
class LossySettings:
    method: str
    error_feedback: bool
    keep: float = 0.01  # the share of values that topk and layerwise send
    threshold: float = 1e-3  # adaptive starts from it
    budget_bytes: float = math.inf  # per message, for adaptive


def largest(change: Tensor, share: float) -> Tensor:
    """A mask of the largest `share` of a flat tensor, with ties going by position."""
    count, size = math.ceil(share * len(change)), change.abs()
    if not count:
        return torch.zeros_like(change, dtype=torch.bool)
    cut = size.kthvalue(len(size) - count + 1).values
    above, tied = size > cut, size == cut
    return above | (tied & (tied.cumsum(0) <= count - above.sum()))


def signs(change: Tensor) -> tuple[Tensor, float]:
    """Codes and the scale that fits them best: the mean size of the changes."""
    return change.sign().to(torch.int8), float(change.abs().sum() / max(int(change.count_nonzero()), 1))


def eight_bits(change: Tensor) -> tuple[Tensor, float]:
    scale = float(change.abs().max() / 127) if change.numel() else 0.0
    return (change / scale if scale else change).round().clamp(-127, 127).to(torch.int8), scale


class Lossy(Stateful):
    """With error feedback, a change is measured from what was published, so whatever went unsent is still in it.
    Without, it is measured from the learner's weights at the last sync, and what goes unsent is lost.
    """

    saved = ("_threshold", "_previous")

    def __init__(self, settings: LossySettings, exact: Collection[str] = ()) -> None:
        self._settings = settings
        self._exact = exact
        self._threshold = settings.threshold
        self._previous: dict[str, Tensor] = {}
        self.is_starved = False  # adaptive has seen a message over its budget with no approximated value in it

    def _approximated(self, state: Bits) -> dict[str, Tensor]:
        named = zip(state.names, state.tensors, strict=True)
        return {name: tensor for name, tensor in named if tensor.is_floating_point() and name not in self._exact}

    def restart(self, published: Bits) -> None:
        """After weights were published whole."""
        if not self._settings.error_feedback:
            self._previous = {name: tensor.clone() for name, tensor in self._approximated(published).items()}

    def encode(self, last: Bits, new: Bits, encoding: str) -> bytes:
        """`new` comes as the learner's weights, and is changed to what the message gives."""
        method, feedback = self._settings.method, self._settings.error_feedback
        before, after = self._approximated(last), self._approximated(new)
        changes = {name: after[name].float() - (before if feedback else self._previous)[name].float() for name in after}
        self.restart(new)
        if method in ("sign", "quantize"):
            code = signs if method == "sign" else eight_bits
            return quantized.encode(last, new, {name: code(change) for name, change in changes.items()})
        selected = self._select(changes)
        for name, sent in selected.items():
            wanted = after[name] if feedback else (before[name] + changes[name]).to(after[name].dtype)
            after[name].copy_(torch.where(sent.view_as(wanted), wanted, before[name]))
        message = patch.encode(last, new, encoding)
        if method == "adaptive":
            load = len(message) / self._settings.budget_bytes
            if load > 1 and not any(sent.any() for sent in selected.values()):
                self.is_starved, load = True, 0  # a higher threshold would save nothing, and stop the weights for good
            factor = min(max(load, 0.25), 4) ** 0.25
            self._threshold = min(max(self._threshold * factor, _THRESHOLD_RANGE[0]), _THRESHOLD_RANGE[1])
        return message

    def _select(self, changes: dict[str, Tensor]) -> dict[str, Tensor]:
        flat = [change.flatten() for change in changes.values()]
        if self._settings.method == "topk":
            masks = list(largest(torch.cat(flat), self._settings.keep).split([len(part) for part in flat]))
        elif self._settings.method == "layerwise":
            masks = [largest(part, self._settings.keep) for part in flat]
        else:
            masks = [part.abs() >= self._threshold for part in flat]
        return dict(zip(changes, masks, strict=True))
