"""Dense, residual, reshaping and dropout layers in PyTorch."""

from torch import Tensor, nn

from .. import Array


def dense(weight: Array, bias: Array | None) -> nn.Module:
    outputs, inputs = weight.shape
    return nn.Linear(inputs, outputs, bias=bias is not None)


def residual() -> nn.Module:
    return Add()


def transpose() -> nn.Module:
    return Transpose()


def flatten(order: str) -> nn.Module:
    if order == "channels_first":
        return nn.Flatten()
    return FlattenChannelsLast()


def reshape(shape: tuple[int, ...]) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Unflatten(1, shape))


def dropout(
    rate: float, whole_channels: bool, shared_mask: bool, input_shape: tuple[int, ...]
) -> nn.Module:
    if shared_mask:
        return SharedDropout(rate)
    if whole_channels:
        return nn.Dropout1d(rate) if len(input_shape) == 3 else nn.Dropout2d(rate)
    return nn.Dropout(rate)


class Add(nn.Module):
    """A skip connection is a plain sum. Autograd adds up the gradients of the two paths."""

    def forward(self, branch: Tensor, shortcut: Tensor) -> Tensor:
        return branch + shortcut


class Transpose(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mT


class FlattenChannelsLast(nn.Module):
    """Reads an image pixel by pixel, as Keras does."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).flatten(1)


class SharedDropout(nn.Dropout):
    """Dropout with a given mask: no seed makes two frameworks draw the same one."""

    mask: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.mask / (1 - self.p) if self.training else x
