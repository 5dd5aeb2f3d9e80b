"""Two-dimensional convolution, as one matrix product over unrolled windows."""

from dataclasses import dataclass

from .layer import Array, Weighted
from .windows import Pair, Sliding


@dataclass(eq=False)
class Conv2d(Sliding, Weighted):
    """A dense layer applied to every window of an image. The kernel is not flipped.

    y[o, r, c] = sum over i, u, v of weight[o, i, u, v] * x[i, r + u, c + v] + bias[o]
    y = kernels @ columns, with one window of x in each column
    dx = kernels.T @ dy, each column added back to the pixels that it came from
    dweight = dy @ columns.T
    dbias = dy summed over the batch and the pixels
    """

    kind = "conv2d"

    weight: Array  # [out, in / groups, kernel height, kernel width]
    bias: Array | None = None  # [out]
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    groups: int = 1

    def geometry(self) -> tuple[Pair, Pair, Pair]:
        return (self.weight.shape[2], self.weight.shape[3]), self.stride, self.dilation

    def forward(self, x: Array) -> Array:
        windows = self.windows(x)
        batch, _, rows, columns, _, _ = windows.shape
        y = self.kernels() @ self.columns(windows)  # [groups, out / groups, places]
        y = y.reshape(-1, batch, rows, columns).transpose(1, 0, 2, 3)
        return y if self.bias is None else y + self.bias.reshape(-1, 1, 1)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        batch, _, rows, columns = dy.shape
        dcolumns = self.kernels().mT @ self.by_group(dy)  # [groups, window, places]
        dwindows = dcolumns.reshape(-1, *self.weight.shape[2:], batch, rows, columns)
        return self.add_back(x, dwindows.transpose(3, 0, 4, 5, 1, 2))

    def gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        dkernels = self.by_group(dy) @ self.columns(self.windows(x)).mT
        return {"weight": dkernels.reshape(self.weight.shape), "bias": dy.sum(axis=(0, 2, 3))}

    def kernels(self) -> Array:  # [groups, out / groups, window]
        return self.weight.reshape(self.groups, len(self.weight) // self.groups, -1)

    def columns(self, windows: Array) -> Array:  # [groups, window, places]
        return windows.transpose(1, 4, 5, 0, 2, 3).reshape(self.groups, self.weight[0].size, -1)

    def by_group(self, dy: Array) -> Array:  # [groups, out / groups, places]
        return dy.transpose(1, 0, 2, 3).reshape(self.groups, dy.shape[1] // self.groups, -1)
