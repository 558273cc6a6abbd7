"""The small networks that `train` builds from scratch. Saved models depend on these layouts."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Shape = tuple[int, int, int]


def mlp(shape: Shape, classes: int) -> nn.Module:
    """784-300-150-10 on MNIST."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(shape[0] * shape[1] * shape[2], 300),
        nn.ReLU(),
        nn.Linear(300, 150),
        nn.ReLU(),
        nn.Linear(150, classes),
    )


def small_cnn(shape: Shape, classes: int) -> nn.Module:
    height, width = (-(-side // 4) for side in shape[1:])
    return nn.Sequential(
        nn.Conv2d(shape[0], 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * height * width, 256),
        nn.ReLU(),
        nn.Linear(256, classes),
    )


class _Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(x, self.branch(x))


def _convolution(wide_in: int, wide: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(wide_in, wide, 3, stride, 1, bias=False), nn.BatchNorm2d(wide), nn.ReLU()]


def cifar_resnet(shape: Shape, classes: int) -> nn.Module:
    """Three residual stages, narrow enough to train on a laptop's CPU."""
    layers = _convolution(shape[0], 16)
    for wide_in, wide in ((16, 32), (32, 64), (64, 128)):
        layers += _convolution(wide_in, wide, stride=2)
        layers.append(_Residual(*_convolution(wide, wide), *_convolution(wide, wide)))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes))


FROM_SCRATCH: dict[str, Callable[[Shape, int], nn.Module]] = {
    "mlp": mlp,
    "small-cnn": small_cnn,
    "cifar-resnet": cifar_resnet,
}
