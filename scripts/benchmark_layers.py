"""Networks for images, by processor time. Contestants take turns.

layers: a tied layer's forward and backward pass in each way, which shows the one that pays.
frames: the Nature CNN's first convolution, on frames of which more or less stands still.
resnet: a training step of ResNet-32, beside plain PyTorch's in channels-last.
"""

import argparse
import functools
import statistics
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from gst_cli.algos.supervised.learner import Examples
from gst_cli.base import machine
from gst_cli.base.spaces import Spaces
from gst_cli.compress import convolving, grouped
from gst_cli.compress.layers import TiedConv2d, TiedLinear
from gst_cli.config import compose
from gst_cli.kernels import structures
from gst_cli.nets import images
from gst_cli.nets.description import Pixels
from gst_cli.tasks.atari import Atari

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


def race(contestants, rounds):
    """Each one's times in ms, without a first round that may compile."""

    def milliseconds(work):
        started = time.process_time()
        work()
        return 1e3 * (time.process_time() - started)

    return list(zip(*[[milliseconds(work) for work in contestants] for _ in range(rounds + 1)][1:], strict=True))


def both_passes(way, layer, inputs):
    outputs = way(layer, inputs)
    wanted = [tensor for tensor in (inputs, *layer.parameters()) if tensor.requires_grad]
    torch.autograd.grad(outputs, wanted, outputs.detach())


def expanded(layer, inputs):
    if not layer.positions:
        return functional.linear(inputs, layer.weight, layer.bias)
    weight = layer.weight.contiguous(memory_format=torch.channels_last)
    return functional.conv2d(inputs, weight, layer.bias, layer.stride, layer.padding)


def in_basis(module, layer, inputs):
    operands = inputs, layer.values, layer.bias, layer.structure, layer.out_features
    return module.conv2d(*operands, layer.stride, layer.padding) if layer.positions else module.linear(*operands)


WAYS = {
    "expanded": expanded,
    "grouped": functools.partial(in_basis, grouped),
    "in lanes": functools.partial(in_basis, convolving),
}


def time_layers(args):
    print("| layer | B | dense |", *(f"{way} |" for way in WAYS), "as run |")
    print("| --- " * (4 + len(WAYS)) + "|")
    for name, shape in LAYERS.items():
        for block in args.blocks:
            (dense, inputs), (tied, _) = (build(structures.phases("auto", b)[0], *shape) for b in (1, block))
            ways = [*WAYS.values()][: 3 if tied.positions else 2]
            turns = [(expanded, dense), *((way, tied) for way in (*ways, nn.Module.__call__))]
            times = race(
                [functools.partial(both_passes, *turn, inputs.requires_grad_()) for turn in turns], args.rounds
            )
            *cells, last = (f"{statistics.median(each):.1f} |" for each in times)
            print(f"| {name} | {block} |", *cells, *["|"] * (len(WAYS) - len(ways)), last, flush=True)


def rollout(game):
    """Five steps of random play in each of 16 games, some way in, as A2C batches them."""
    env, random, steps = Atari(f"ALE/{game}-v5"), np.random.default_rng(0), []
    for seed in range(16):
        env.reset(seed=seed)
        actions = random.integers(env.action_space.n, size=20 + 5 * seed)
        steps.append([env.step(action)[0] for action in actions][-5:])
    return np.stack(steps, axis=1).reshape(80, 4, 84, 84)


def time_frames(args):
    layer = TiedConv2d(4, 32, kernel=(8, 8), stride=(4, 4), fast_path=True)
    batches = {game: rollout(game) for game in ("Breakout", "SpaceInvaders", "Enduro")}
    batches["noise"] = np.random.default_rng(0).integers(256, size=(80, 4, 84, 84), dtype=np.uint8)

    def with_relu(first, layer, frames):
        tensor = images.standardised(frames.flatten(1).numpy(), (4, 84, 84), Pixels(), layer.values, True, first)
        return images.run([layer, nn.ReLU()], tensor)

    print("| frames | as floats, by PyTorch | from bytes |\n| --- | --- | --- |")
    for name, frames in batches.items():
        ways = [functools.partial(with_relu, first) for first in (None, layer)]
        times = race(
            [functools.partial(both_passes, way, layer, torch.from_numpy(frames)) for way in ways], args.rounds
        )
        print(f"| {name} |", *(f"{statistics.median(each):.1f} |" for each in times), flush=True)


def normalised(inputs, outputs):
    stride = 2 if outputs == 2 * inputs else 1
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)


class PlainBlock(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(*normalised(inputs, outputs), nn.ReLU(inplace=True), *normalised(outputs, outputs))
        self.extra = outputs - inputs

    def forward(self, x):
        shortcut = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.extra)) if self.extra else x
        return super().forward(x).add_(shortcut).relu_()


def plain_resnet(examples):
    widths = [16] * 6 + [32] * 5 + [64] * 5
    blocks, head = map(PlainBlock, widths[:-1], widths[1:]), (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    model = nn.Sequential(*normalised(3, 16), nn.ReLU(inplace=True), *blocks, *head)
    model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)

    def step():
        inputs = torch.from_numpy(examples.pixels).view(-1, 32, 32, 3).movedim(-1, 1).float().sub_(120).div_(64)
        optimizer.zero_grad()
        functional.cross_entropy(model(inputs), torch.from_numpy(examples.labels)).backward()
        optimizer.step()

    return step


def time_resnet(args):
    random = np.random.default_rng(0)
    examples = Examples(random.integers(256, size=(128, 3072), dtype=np.uint8), random.integers(10, size=128), 0)
    steps = {"plain PyTorch": plain_resnet(examples)}
    for word in ("gst=dense", *(f"gst.block={block}" for block in args.blocks)):
        config = compose.load("env=cifar10", word)
        learner = config.algo.learner(Spaces.of_choices((32, 32, 3), 10, 0, True), config.context)
        steps[f"`{word}`"] = functools.partial(learner.update, examples)
    times = race(steps.values(), args.rounds)
    print("| ResNet-32 | a step of 128 images | against plain PyTorch |\n| --- | --- | --- |")
    for name, own in zip(steps, times, strict=True):
        low, middle, high = np.percentile(np.divide(times[0], own), [0, 50, 100])
        print(f"| {name} | {statistics.median(own):.0f} | {middle:.2f}× ({low:.2f}–{high:.2f}) |")


TABLES = {"layers": time_layers, "frames": time_frames, "resnet": time_resnet}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--blocks", nargs="+", type=int, default=[2, 4])
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    machine.use_threads(1)
    machine.keep_freed_memory(for_images=True)
    print(f"{machine.processor()}: medians of {args.rounds} rounds, in ms")
    for table in args.tables:
        print()
        TABLES[table](args)


if __name__ == "__main__":
    main()
