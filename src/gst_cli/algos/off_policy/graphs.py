"""A whole update as one CUDA graph, since launching its hundreds of small kernels takes far longer than they do."""

import gc
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.algos.base import Losses
from gst_cli.algos.off_policy.engines import Result, Tensors, Twin, Update, fed_array
from gst_cli.base.arrays import Array
from gst_cli.compress.taping import Tapes, tables_of

_ALIGNMENT = 16


class _Recording:
    """Of one kind of update. All that is fed goes to the GPU in one copy, at the start of the graph."""

    def __init__(self) -> None:
        self.graph: torch.cuda.CUDAGraph | None = None
        self.size = 0  # of all that is fed, in bytes; the first run finds it
        self.names: list[str] = []
        self.host = self.far = self.losses = torch.empty(0)
        self.feeders: list[tuple[Callable[[], Any], np.ndarray]] = []


class Graphs(Tensors):
    """Each kind of update runs once as it is written, is captured the second time, and is replayed from then on.

    Pruning and a phase shift replace tensors, and so begin that again.
    """

    def __init__(self, device: str) -> None:
        super().__init__(device)
        gc.collect()  # an earlier run's graphs, which would spoil a capture if they went during it
        self._stream, self._second = torch.cuda.Stream(self.device), torch.cuda.Stream(self.device)
        self._recordings = Tapes([])
        self._now = _Recording()

    def watch(self, networks: Iterable[nn.Module]) -> None:
        self._recordings = Tapes(table for network in networks for table in tables_of(network))

    def feed(self, make: Callable[[], Any]) -> Array:
        array, now = fed_array(make()), self._now
        start, now.size = now.size, now.size + -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        if now.graph is None:
            return self.constant(array)
        dtype = torch.from_numpy(array).dtype
        host, far = (whole[start : start + array.nbytes].view(dtype).view(array.shape) for whole in (now.host, now.far))
        now.feeders.append((make, host.numpy()))
        host.numpy()[...] = array
        return far

    def both(self, work: Callable[[Twin], Result], twins: Sequence[Twin]) -> list[Result]:
        """As two branches of the graph, which run side by side."""
        self._second.wait_stream(self._stream)
        first = work(twins[0])
        with torch.cuda.stream(self._second):
            others = [work(twin) for twin in twins[1:]]
        self._stream.wait_stream(self._second)
        return [first, *others]

    def run(self, kind: Hashable, update: Update) -> Losses:
        now = self._now = self._recordings.get(kind, _Recording)
        if now.graph is not None:
            for make, array in now.feeders:
                array[...] = make()
        elif now.names:
            self._capture(now, update)
        else:
            return self._rehearse(now, update)
        assert now.graph is not None
        now.graph.replay()
        torch.cuda.current_stream(self.device).synchronize()
        return dict(zip(now.names, now.losses.tolist(), strict=True))

    def _rehearse(self, now: _Recording, update: Update) -> Losses:
        """On the graph's own streams, so that the libraries have set themselves up there."""
        torch.cuda.synchronize(self.device)
        with torch.cuda.stream(self._stream):
            losses = super().run(None, update)
        torch.cuda.synchronize(self.device)
        now.names = list(losses)
        return losses

    def _capture(self, now: _Recording, update: Update) -> None:
        now.host, now.losses = (
            torch.empty(now.size, dtype=torch.uint8).pin_memory(),
            torch.empty(len(now.names)).pin_memory(),
        )
        now.far, now.size, now.graph = torch.empty_like(now.host, device=self.device), 0, torch.cuda.CUDAGraph()
        with torch.cuda.device(self.device), torch.cuda.graph(now.graph, stream=self._stream):
            now.far.copy_(now.host, non_blocking=True)
            losses: list[Tensor] = list(update().values())
            now.losses.copy_(torch.stack(losses), non_blocking=True)
