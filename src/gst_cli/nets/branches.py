"""Two parts of a network for images that hold others, and run under autograd."""

import torch
from torch import Tensor, nn

from gst_cli.nets import description


class Preactivated(nn.Sequential):
    """A residual block with no ReLU after its sum."""

    def forward(self, images: Tensor) -> Tensor:
        return images + super().forward(images)


class EncodeNumbers(nn.Sequential):
    def __init__(self, operation: description.Encode, *parts: nn.Module) -> None:
        super().__init__(*parts)
        self._start, self._end = operation.start, operation.end

    def forward(self, rows: Tensor) -> Tensor:
        features = super().forward(rows[:, self._start : self._end])
        return torch.cat((rows[:, : self._start], features, rows[:, self._end :]), dim=1)
