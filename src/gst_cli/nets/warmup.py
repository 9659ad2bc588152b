"""Compile the kernels, or load them from disk, before they are needed."""

from collections.abc import Iterable

import numpy as np

from gst_cli.compress import grouped
from gst_cli.compress.trainee import Trainee
from gst_cli.kernels import gather, linear, norms, sparse, steps
from gst_cli.kernels.structures import DENSE, Structure
from gst_cli.kernels.tape import Step, Tape
from gst_cli.nets import images, parts
from gst_cli.nets.network import Network


def compile_kernels(trainees: Iterable[Trainee]) -> None:
    """For both phases."""
    for trainee in trainees:
        trainee.optimizer.compile_kernels()
        if not isinstance(network := trainee.network, Network):
            continue
        structures = {*trainee.plan.structures, *trainee.plan.shifts.values()}
        if network.takes_images:
            network.infer(np.zeros((1, network.description.input_size), np.uint8))
            images.compile_kernels(network, network.description)
            for structure in structures - {DENSE}:
                grouped.compile_kernels(structure)
        else:  # beside a GPU too, for the copies that act
            compile_mlp(structures)
        if any(isinstance(part, parts.BatchNorm) for part in network.children()):
            _compile(norms)


def compile_mlp(structures: Iterable[Structure]) -> None:
    _compile(linear, sparse, *map(linear.transforms, {DENSE, *structures}))
    steps.move_towards.compile()
    Tape().run()
    gather.gather(np.zeros((0, 0), np.float32), np.empty(0, np.int64), np.zeros((0, 0), np.float32), 0)


def _compile(*holders: object) -> None:
    for holder in holders:
        for member in vars(holder).values():
            if isinstance(member, Step):
                member.compile()
