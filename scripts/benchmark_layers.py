"""A tied layer's forward and backward pass: dense, expanded, and in its structure's basis. It shows which one pays."""

import argparse
import statistics
import time

import torch

from gst_cli.base import machine
from gst_cli.compress import grouped
from gst_cli.compress.layers import TiedConv2d, TiedLinear
from gst_cli.kernels import structures

# batch, inputs and outputs; for a convolution also the image's side, the kernel's, the stride and the padding
LAYERS = {
    "Nature conv 2": (80, 32, 64, 20, 4, 2, 0),
    "Nature conv 3": (80, 64, 64, 9, 3, 1, 0),
    "Nature linear": (80, 3136, 512),
    "ResNet stage 1": (128, 16, 16, 32, 3, 1, 1),
    "ResNet stage 2": (128, 32, 32, 16, 3, 1, 1),
    "ResNet stage 3": (128, 64, 64, 8, 3, 1, 1),
    "AlexNet conv 2": (16, 64, 192, 27, 5, 1, 2),
    "AlexNet conv 4": (16, 384, 256, 13, 3, 1, 1),
    "AlexNet linear 2": (128, 4096, 4096),
    "small linear": (64, 256, 256),
}


def build(structure, batch, inputs, outputs, side=None, kernel=1, stride=1, padding=0):
    if side is None:
        return TiedLinear(inputs, outputs, structure, fast_path=True), torch.randn(batch, inputs)
    geometry = {"kernel": (kernel, kernel), "stride": (stride, stride), "padding": (padding, padding)}
    layer = TiedConv2d(inputs, outputs, structure, fast_path=True, **geometry)
    return layer, torch.randn(batch, side, side, inputs).movedim(-1, 1)


def seconds(layer, inputs, transform):
    rule, grouped.pays = grouped.pays, lambda *_: transform
    started = time.perf_counter()
    outputs = layer(inputs.requires_grad_())
    torch.autograd.grad(outputs, [inputs, *layer.parameters()], outputs.detach())
    grouped.pays = rule
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", nargs="+", type=int, default=[2, 4])
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    machine.use_threads(1)
    machine.keep_freed_memory(for_images=True)
    print(f"{machine.processor()}: medians of {args.rounds} rounds, in ms; * marks the way that is taken\n")
    print("| layer | dense |", *(f"B = {block}, expanded | B = {block}, transformed |" for block in args.blocks))
    print("| --- " * (2 + 2 * len(args.blocks)) + "|")
    for name, shape in LAYERS.items():
        ways = [(*build(structures.DENSE, *shape), False)]
        for block in args.blocks:
            tied = build(structures.phases("auto", block)[0], *shape)
            ways += [(*tied, False), (*tied, True)]
        rounds = [[seconds(*way) for way in ways] for _ in range(args.rounds + 1)][1:]
        marks = ["", *("*" * (layer.transforms == transform) for layer, _, transform in ways[1:])]
        cells = [f"{1e3 * statistics.median(times):.1f}" for times in zip(*rounds, strict=True)]
        print(f"| {name} |", *(f"{cell}{mark} |" for cell, mark in zip(cells, marks, strict=True)), flush=True)


if __name__ == "__main__":
    main()
