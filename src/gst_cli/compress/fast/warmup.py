"""Compile the kernels, or load them from disk, before they are needed."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from gst_cli.compress.convnet import ConvNet
from gst_cli.compress.fast import gather, grouped, linear, steps, threads
from gst_cli.compress.fast.bases import BASES
from gst_cli.compress.mlp import MLP
from gst_cli.compress.structures import DENSE, Structure
from gst_cli.compress.trainee import Trainee


def compile_kernels(trainees: Sequence[Trainee], structures: Sequence[Structure]) -> None:
    """For the given structures and for spared layers, at the current thread count."""
    for trainee in trainees:
        trainee.optimizer.compile_kernels()
        if isinstance(network := trainee.network, ConvNet):
            network.infer(np.zeros((1, math.prod(network.image_shape)), np.uint8))
    if any(isinstance(trainee.network, MLP) for trainee in trainees):
        compile_mlp(structures)
    if any(isinstance(trainee.network, ConvNet) for trainee in trainees):
        for structure in (set(structures) - {DENSE}) & BASES.keys():
            grouped.compile_kernels(structure)


def compile_mlp(structures: Sequence[Structure]) -> None:
    def zeros(*shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    for structure in {DENSE, *structures} & BASES.keys():
        x, y, bias, values = zeros(1, 1), zeros(1, 1), zeros(1), zeros(*structure.stored_shape(1, 1))
        linear.forward_kernel(structure)(x, 1, values, bias, y, True)
        linear.backward_kernel(structure)(x, 1, values, y, y, True, values, bias, zeros(1, 0), 0)
        if torch.get_num_threads() > 1:
            threads.forward_kernel(structure)(1, x, 1, values, bias, y, True)
            threads.backward_kernel(structure)(x, 1, values, y, y, True, values[None], bias[None], zeros(1, 0), 0)
    linear.forward_to_scalar(linear.empty(1, 1), 0, zeros(1, 1, 1), zeros(1), zeros(1, 1), True)
    gather.gather(zeros(0, 0), np.empty(0, np.int64), zeros(0, 0), 0)
    steps.move_towards(zeros(0), zeros(0), 0.0)
