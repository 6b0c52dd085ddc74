"""The four papers' networks, layer for layer."""

from itertools import pairwise
from typing import Literal

from torch import Tensor, nn

Activation = Literal["tanh", "relu"]
Cell = Literal["LSTM", "GRU"]

_RECURRENT_WIDTH = 64


def parameter_count(network: nn.Module) -> int:
    """The parameters that training changes."""
    return sum(p.numel() for p in network.parameters() if p.requires_grad)


def map_network(pixels: int = 2500) -> nn.Sequential:
    """The coil-map paper's FCNN, from one flat map to another. It names no activation."""
    return nn.Sequential(*_dense([pixels, 750, 500, pixels], nn.ReLU), nn.Sigmoid())


def needle_network(inputs: int = 5, depth: int = 3, activation: Activation = "tanh") -> nn.Module:
    """The galvanometer paper's network, with `depth` hidden layers."""
    kind = {"tanh": nn.Tanh, "relu": nn.ReLU}[activation]
    return nn.Sequential(*_dense([inputs, *[32] * depth, 1], kind), nn.Flatten(0))


def resnet18(classes: int = 3, width: int = 64) -> nn.Module:
    """The iron-ball paper's ResNet-18, for (batch, 4, position, sensor).

    One 3 × 3 convolution stands for the usual 7 × 7 one and its pooling.
    """
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    return nn.Sequential(
        _convolution(4, width),
        nn.ReLU(),
        *(_Block(before, after) for before, after in pairwise(widths)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], classes),
    )


class Recurrent(nn.Module):
    """The plates paper's stacks, from (batch, sample, channel) to (batch, sample, output).

    They start as Keras starts them: from torch's own weights, a deep stack barely learns.
    """

    def __init__(
        self, cell: Cell, layers: int, bidirectional: bool, outputs: int = 6, channels: int = 1
    ) -> None:
        super().__init__()
        width = _RECURRENT_WIDTH // 2 if bidirectional else _RECURRENT_WIDTH
        kind = {"LSTM": nn.LSTM, "GRU": nn.GRU}[cell]
        self.stack = kind(channels, width, layers, batch_first=True, bidirectional=bidirectional)
        self.head = nn.Linear(_RECURRENT_WIDTH, outputs)
        for name, parameter in self.stack.named_parameters():
            if name.startswith("weight"):
                (nn.init.xavier_uniform_ if "_ih" in name else nn.init.orthogonal_)(parameter)
                continue
            nn.init.zeros_(parameter)
            if cell == "LSTM" and "_ih" in name:
                nn.init.ones_(parameter[width : 2 * width])  # The forget gate starts open.
            elif cell == "LSTM":
                parameter.requires_grad_(False)  # Keras's LSTM has one bias, and torch's has two.

    def forward(self, windows: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.stack(windows)[0])
        return outputs


class _Block(nn.Module):
    """Two convolutions and a shortcut. A block that widens also halves each side."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = 1 if before == after else 2
        self.body = nn.Sequential(
            _convolution(before, after, stride=stride), nn.ReLU(), _convolution(after, after)
        )
        self.shortcut = nn.Identity() if stride == 1 else _convolution(before, after, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.relu(self.body(features) + self.shortcut(features))


def _convolution(before: int, after: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)
    )


def _dense(widths: list[int], activation: type[nn.Module]) -> list[nn.Module]:
    layers = [(nn.Linear(before, after), activation()) for before, after in pairwise(widths)]
    return [module for layer in layers for module in layer][:-1]
