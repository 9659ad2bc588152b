"""The networks that gst-run trains, as descriptions."""

import math
from collections.abc import Iterator, Sequence

from gst_cli.base.spaces import Member, Spaces
from gst_cli.nets.description import (
    AveragePool,
    BatchNorm,
    ChannelNorm,
    Conv,
    Description,
    Dropout,
    Encode,
    Flatten,
    Linear,
    MaxPool,
    Operation,
    Pixels,
    Plain,
    ReLU,
    Residual,
    RMSNorm,
)

_RELU_GAIN = math.sqrt(2)
_IMAGE_FEATURES = 256
_NUMBER_FEATURES = 64


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> Description:
    return Description((inputs,), (*(Linear(width, relu=True) for width in hidden), Linear(outputs)))


def residual(inputs: int, hidden: Sequence[int], outputs: int) -> Description:
    """After FlashSAC. The first of `hidden` is the stream's width, and each other is the inner width of a block."""

    def normalised(width: int) -> tuple[Linear, BatchNorm]:
        return Linear(width, bias=False, gain=1.0), BatchNorm(relu=True)

    stream, *inner = hidden
    blocks = (Residual((*normalised(width), *normalised(stream))) for width in inner)
    first = Linear(stream, bias=False, gain=1.0)
    return Description((inputs,), (BatchNorm(), first, *blocks, RMSNorm(), Linear(outputs, gain=1.0)))


def _nature_convolutions() -> Iterator[Plain | Residual]:
    for channels, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        yield from (Conv(channels, kernel, stride, gain=_RELU_GAIN), ReLU())


def _impala_convolutions() -> Iterator[Plain | Residual]:
    """The deep network of Espeholt et al. (2018). With no norm layers, ReLU's usual gain would grow at every block."""
    for channels in (16, 32, 32):
        conv = Conv(channels, 3, padding=1)
        block = Residual((ReLU(), conv, ReLU(), conv), preactivated=True)
        yield from (conv, MaxPool(3, 2, padding=1), block, block)
    yield ReLU()


def _small_convolutions() -> Iterator[Plain | Residual]:
    """After data-efficient Rainbow (van Hasselt et al., 2019). The windows do not overlap."""
    for channels in (32, 64):
        yield from (Conv(channels, 5, 5, gain=_RELU_GAIN), ReLU())


ENCODERS = {"nature": _nature_convolutions, "impala": _impala_convolutions, "small": _small_convolutions}


def for_image(image_shape: Sequence[int], hidden: Sequence[int], outputs: int, encoder: str) -> Description:
    return Description(tuple(image_shape), (*ENCODERS[encoder](), *_classifier(hidden, outputs)), Pixels())


def nature(image_shape: Sequence[int], hidden: Sequence[int], outputs: int) -> Description:
    return for_image(image_shape, hidden, outputs, "nature")


def encoded(
    inputs: int, members: Sequence[Member], hidden: Sequence[int], outputs: int, encoder: str = "nature"
) -> Description:
    """An MLP on a vector, in which each of these members has given way to the features of an encoder of its own.

    Numbers need one too. Adam moves every weight about as far, so a lone input hardly counts beside an image's 256.
    """
    for_images = *ENCODERS[encoder](), Flatten(), Linear(_IMAGE_FEATURES, gain=_RELU_GAIN), ReLU()
    for_numbers = Linear(_NUMBER_FEATURES, gain=_RELU_GAIN), ReLU()
    encoders = (
        Encode(own.start, own.shape, for_images) if own.is_image else Encode(own.start, (), for_numbers, own.shape[0])
        for own in reversed(members)
    )
    return Description((inputs,), (*encoders, *_classifier(hidden, outputs)[1:]))


def for_task(spaces: Spaces, hidden: Sequence[int], outputs: int, encoder: str) -> Description:
    """Whichever takes its observations: an image, images beside numbers, or a vector."""
    if spaces.images:
        return for_image(spaces.observation_shape, hidden, outputs, encoder)
    if spaces.encoded:
        return encoded(spaces.observation_size, spaces.encoded, hidden, outputs, encoder)
    return mlp(spaces.observation_size, hidden, outputs)


def resnet32(image_shape: Sequence[int], hidden: Sequence[int], outputs: int) -> Description:
    def normalised(channels: int, stride: int = 1) -> tuple[Conv, ChannelNorm]:
        return Conv(channels, 3, stride, 1, bias=False, gain=_RELU_GAIN), ChannelNorm()

    operations: list[Operation] = [*normalised(16), ReLU()]
    for channels in (16, 32, 64):
        for stride in (1 if channels == 16 else 2, 1, 1, 1, 1):
            operations.append(Residual((*normalised(channels, stride), ReLU(), *normalised(channels))))
    pixels = Pixels((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616))
    return Description(tuple(image_shape), (*operations, AveragePool(), *_classifier(hidden, outputs)), pixels)


def alexnet(image_shape: Sequence[int], hidden: Sequence[int], outputs: int) -> Description:
    """It has no norm layers, so with ReLU's usual gain it overshoots in its first steps, and its units die."""
    operations: list[Operation] = []
    for number, shape in enumerate(((64, 11, 4, 2), (192, 5, 1, 2), (384, 3, 1, 1), (256, 3, 1, 1), (256, 3, 1, 1))):
        operations += [Conv(*shape, gain=1.0), ReLU()]
        if number in (0, 1, 4):
            operations.append(MaxPool(3, 2))
    operations.append(Flatten())
    for width in hidden:
        operations += [Dropout(), Linear(width, gain=1.0), ReLU()]
    pixels = Pixels((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return Description(tuple(image_shape), (*operations, Linear(outputs, gain=0.1)), pixels)


def _classifier(hidden: Sequence[int], outputs: int) -> list[Operation]:
    operations: list[Operation] = [Flatten()]
    for width in hidden:
        operations += [Linear(width, gain=_RELU_GAIN), ReLU()]
    return [*operations, Linear(outputs, gain=1.0)]


FOR_VECTORS = {"mlp": mlp, "residual": residual}
FOR_IMAGES = {"nature": nature, "resnet32": resnet32, "alexnet": alexnet}


def name_of(network: Description) -> str:
    """Of the entry above that it is most like."""
    kinds = {type(operation) for operation in network.operations}
    if network.encoders:
        return "encoded"
    if network.pixels:
        if {Residual, MaxPool} <= kinds:
            return "impala"
        return "resnet32" if Residual in kinds else "alexnet" if MaxPool in kinds else "nature"
    return "mlp" if kinds == {Linear} else "residual"
