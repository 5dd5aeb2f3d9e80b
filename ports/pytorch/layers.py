"""Dense, reshaping and dropout layers in PyTorch."""

from torch import Tensor, nn

from .. import Array


def dense(weight: Array, bias: Array | None) -> nn.Module:
    outputs, inputs = weight.shape
    return nn.Linear(inputs, outputs, bias=bias is not None)


def flatten(order: str) -> nn.Module:
    if order == "channels_first":
        return nn.Flatten()
    return FlattenChannelsLast()


def reshape(shape: tuple[int, ...]) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Unflatten(1, shape))


def dropout(rate: float, whole_channels: bool, shared_mask: bool) -> nn.Module:
    if shared_mask:
        return SharedDropout(rate)
    return nn.Dropout2d(rate) if whole_channels else nn.Dropout(rate)


class FlattenChannelsLast(nn.Module):
    """Reads an image pixel by pixel, as Keras does."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).flatten(1)


class SharedDropout(nn.Dropout):
    """Dropout with a given mask: no seed makes two frameworks draw the same one."""

    mask: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.mask / (1 - self.p) if self.training else x
