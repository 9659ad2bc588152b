"""Optimisers over stored values, which keep pruned values and their moments at exactly zero."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.compress.layers import TiedLayer
from gst_cli.compress.taping import Packed, Tapes, place, tables_of
from gst_cli.kernels import steps
from gst_cli.kernels.tape import Place, Step, Tape

POWERS = {"mean": 1, "square": 2}  # of the gradient, that each moment follows
ADAM_DECAYS = 0.9, 0.999  # of the mean and of the square

Gradients = Sequence[np.ndarray | Tensor]


@dataclass
class Slot:
    """One parameter's moments. It is found through its module, because a conversion replaces the parameter."""

    module: nn.Module
    attribute: str
    moments: dict[str, Tensor]
    gradient: np.ndarray | Tensor | None = None  # the latest, if the optimiser keeps it

    @property
    def parameter(self) -> Tensor:
        return getattr(self.module, self.attribute)

    @property
    def mask(self) -> Tensor | None:
        return self.module.mask if self.attribute == "values" and isinstance(self.module, TiedLayer) else None


class Optimizer(abc.ABC):
    """Each rule is written twice: as a kernel, and in PyTorch for other devices and types."""

    def __init__(
        self, network: nn.Module, learning_rate: float, kernel: Step, moments: dict[str, float], fast_path: bool
    ) -> None:
        """`moments` has the first value of each."""
        self.learning_rate = learning_rate
        self.runs_fast = fast_path and all(
            parameter.is_cpu and parameter.dtype == torch.float32 and parameter.is_contiguous()
            for parameter in network.parameters()
        )
        self.steps = 0
        self.keeps_gradients = False  # for regrowth
        self.slots: dict[str, Slot] = {}
        self._kernel = kernel
        for name, parameter in network.named_parameters():
            path, _, attribute = name.rpartition(".")
            own = {moment: torch.full_like(parameter, first) for moment, first in moments.items()}
            self.slots[name] = Slot(network.get_submodule(path), attribute, own)
        self._tapes = Tapes([*tables_of(network), *(slot.moments for slot in self.slots.values())])

    @abc.abstractmethod
    def _constants(self) -> tuple[float, ...]: ...

    @abc.abstractmethod
    def _apply(self, values: Tensor, gradient: Tensor, moments: dict[str, Tensor]) -> None: ...

    def step(self, gradients: Gradients, scale: float = 1.0) -> None:
        """`gradients` are in the order of the network's `parameters()`, and are multiplied by `scale`."""
        self.steps += 1
        for number, slot in enumerate(self.slots.values() if self.keeps_gradients else ()):
            if slot.mask is not None:
                slot.gradient = gradients[number]
        if self.runs_fast:
            self._run(self._kernel, gradients, np.array([scale, *self._constants()], np.float32))
            return
        for slot, gradient in zip(self.slots.values(), gradients, strict=True):
            values = slot.parameter.detach()
            self._apply(values, scale * torch.as_tensor(gradient, device=values.device), slot.moments)
            if (mask := slot.mask) is not None:
                for tensor in (values, *slot.moments.values()):
                    tensor.masked_fill_(~mask, 0)

    def square_norm(self, gradients: Gradients) -> float:
        """Of the gradients of the values that are alive: the others take no step, so they must not shorten one."""
        if self.runs_fast:
            self._run(steps.add_squares, gradients, result := np.zeros(1, np.float32))
            return float(result[0])
        total = 0.0
        for slot, gradient in zip(self.slots.values(), gradients, strict=True):
            tensor = torch.as_tensor(gradient, device=slot.parameter.device)
            total += float((tensor if slot.mask is None else tensor * slot.mask).square().sum())
        return total

    def _run(self, kernel: Step, gradients: Gradients, numbers: np.ndarray) -> None:
        tape, shapes = self._tapes.get(kernel, lambda: self._written(kernel))
        if isinstance(gradients, Packed):
            given, first = gradients.layout.shapes, gradients.flat.ctypes.data
            addresses = [first + 4 * start for start in gradients.layout.starts]
        else:
            arrays = [np.asarray(gradient, np.float32, order="C") for gradient in gradients]
            given, addresses = [array.shape for array in arrays], [array.ctypes.data for array in arrays]
        if given != shapes:
            raise ValueError(f"expected gradients of the shapes {shapes}, got {given}")
        tape.run(numbers.ctypes.data, *addresses)

    def _written(self, kernel: Step) -> tuple[Tape, list[tuple[int, ...]]]:
        """Its bases are some numbers, and then each gradient."""
        tape = Tape()
        for base, slot in enumerate(self.slots.values(), 2):
            mask = (Place(0), False) if slot.mask is None else (place(slot.mask), True)
            given = Place(0, base), slot.parameter.numel(), *mask, Place(0, 1)
            if kernel is steps.add_squares:
                tape.add(kernel, *given)
            else:
                tape.add(kernel, place(slot.parameter), *given, *map(place, slot.moments.values()))
        return tape, [tuple(slot.parameter.shape) for slot in self.slots.values()]

    def compile_kernels(self) -> None:
        if self.runs_fast:
            self._kernel.compile()
            steps.add_squares.compile()
            Tape().run()

    def state_dict(self) -> dict[str, Any]:
        state = {"steps": self.steps, "moments": {name: dict(slot.moments) for name, slot in self.slots.items()}}
        kept = {name: slot.gradient for name, slot in self.slots.items() if slot.gradient is not None}
        return state | ({"gradients": kept} if self.keeps_gradients else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for name, slot in self.slots.items():
            slot.gradient = state["gradients"].get(name) if self.keeps_gradients else None
            for moment, tensor in slot.moments.items():
                tensor.copy_(state["moments"][name][moment])


class Adam(Optimizer):
    """With decoupled weight decay."""

    def __init__(
        self,
        network: nn.Module,
        learning_rate: float,
        *,
        weight_decay: float = 0.0,
        epsilon: float = 1e-8,
        fast_path: bool = True,
    ) -> None:
        super().__init__(network, learning_rate, steps.adam, {"mean": 0, "square": 0}, fast_path)
        self.weight_decay, self.epsilon = weight_decay, epsilon

    def _constants(self) -> tuple[float, ...]:
        (first, second), count = ADAM_DECAYS, max(self.steps, 1)
        step_size, correction = self.learning_rate / (1 - first**count), (1 - second**count) ** -0.5
        return 1 - first, 1 - second, step_size, correction, self.epsilon, 1 - self.learning_rate * self.weight_decay

    def _apply(self, values: Tensor, gradient: Tensor, moments: dict[str, Tensor]) -> None:
        mean_rate, square_rate, step_size, correction, epsilon, kept = self._constants()
        mean, square = moments["mean"].lerp_(gradient, mean_rate), moments["square"].lerp_(gradient**2, square_rate)
        values.mul_(kept).addcdiv_(mean, square.sqrt() * correction + epsilon, value=-step_size)


class RMSprop(Optimizer):
    """TensorFlow's form, with which A2C learns better: ε is inside the root, and the accumulator starts at 1."""

    def __init__(
        self, network: nn.Module, learning_rate: float, *, epsilon: float = 1e-5, fast_path: bool = True
    ) -> None:
        super().__init__(network, learning_rate, steps.rmsprop, {"square": 1}, fast_path)
        self.epsilon = epsilon

    def _constants(self) -> tuple[float, ...]:
        return 0.01, self.learning_rate, self.epsilon

    def _apply(self, values: Tensor, gradient: Tensor, moments: dict[str, Tensor]) -> None:
        square_rate, step_size, epsilon = self._constants()
        values.addcdiv_(
            gradient, (moments["square"].lerp_(gradient**2, square_rate) + epsilon).sqrt(), value=-step_size
        )


class SGD(Optimizer):
    """With momentum, and weight decay as a part of the gradient."""

    def __init__(
        self, network: nn.Module, learning_rate: float, *, momentum: float, weight_decay: float, fast_path: bool = True
    ) -> None:
        super().__init__(network, learning_rate, steps.sgd, {"mean": 0}, fast_path)
        self.momentum, self.weight_decay = momentum, weight_decay

    def _constants(self) -> tuple[float, ...]:
        return self.momentum, self.learning_rate, self.weight_decay

    def _apply(self, values: Tensor, gradient: Tensor, moments: dict[str, Tensor]) -> None:
        mean = moments["mean"].mul_(self.momentum).add_(gradient).add_(values, alpha=self.weight_decay)
        values.sub_(mean, alpha=self.learning_rate)


def step_clipped(work: Sequence[tuple[Optimizer, Gradients]], max_norm: float) -> None:
    """Step several optimisers, with their joint gradient shortened to `max_norm`."""
    norm = sum(optimizer.square_norm(gradients) for optimizer, gradients in work) ** 0.5
    for optimizer, gradients in work:
        optimizer.step(gradients, max_norm / max(norm, max_norm))
