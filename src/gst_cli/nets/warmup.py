"""Compile the kernels, or load them from disk, before they are needed."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from gst_cli.compress import grouped
from gst_cli.compress.trainee import Trainee
from gst_cli.kernels import gather, linear, steps, threads
from gst_cli.kernels.structures import DENSE, Structure
from gst_cli.nets import catalogue, parts
from gst_cli.nets.network import Network


def compile_kernels(trainees: Iterable[Trainee]) -> None:
    """For both phases, at the current thread count."""
    for trainee in trainees:
        trainee.optimizer.compile_kernels()
        if not isinstance(network := trainee.network, Network):
            continue
        structures = {*trainee.plan.structures, *trainee.plan.shifts.values()}
        if network.takes_images:
            network.infer(np.zeros((1, network.description.input_size), np.uint8))
            for structure in structures - {DENSE}:
                grouped.compile_kernels(structure)
        else:
            compile_mlp(list(structures))
        if any(isinstance(part, parts.BatchNorm) for part in network.children()):
            _compile_norms()


def _compile_norms() -> None:
    network = Network(catalogue.residual(2, (2, 2), 2), generator=torch.Generator())
    outputs, pullback = network.trace(np.zeros((2, 2), np.float32))
    pullback.to_weights(outputs)
    network.rescale()


def compile_mlp(structures: Sequence[Structure]) -> None:
    def zeros(*shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    for structure in {DENSE, *structures}:
        x, y, bias, values = zeros(1, 1), zeros(1, 1), zeros(1), zeros(*structure.stored_shape(1, 1))
        linear.forward_kernel(structure)(x, 1, values, bias, y, True)
        linear.backward_kernel(structure)(x, 1, values, y, y, True, values, bias, zeros(1, 0), 0)
        if torch.get_num_threads() > 1:
            threads.forward_kernel(structure)(1, x, 1, values, bias, y, True)
            threads.backward_kernel(structure)(x, 1, values, y, y, True, values[None], bias[None], zeros(1, 0), 0)
    linear.forward_to_scalar(linear.empty(1, 1), 0, zeros(1, 1, 1), zeros(1), zeros(1, 1), True)
    gather.gather(zeros(0, 0), np.empty(0, np.int64), zeros(0, 0), 0)
    steps.move_towards(zeros(0), zeros(0), 0.0)
