"""Arrays that carry a bound on their own rounding error.

Running one of the reference's formulas on `Bounded` inputs gives its value in float64 and, for
each element, how far an honest computation in the judged dtype could stray from it. So the
allowances follow from the formulas, and a new layer needs none written for it. docs/verdict.md
gives the rules in words.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..siblings import reference as ref
from .sums import product_error, sum_error

Error = ref.Array | None  # None: exact


def no_rule(name: str, module: str = __name__) -> NotImplementedError:
    return NotImplementedError(f"no rounding rule for {name}: add one to {module}")


class Bounded(NDArrayOperatorsMixin):
    """A value and its error. A comparison's error is 1 where it could go either way, else 0."""

    def __init__(self, value: Any, error: Error, dtype: np.dtype[Any]) -> None:
        self.value, self.error, self.dtype = value, error, dtype

    @classmethod
    def exact(cls, array: Any, dtype: np.dtype[Any]) -> Any:
        return array if isinstance(array, cls) else cls(np.asarray(array, np.float64), None, dtype)

    @property
    def eps(self) -> float:
        return EPS[self.dtype.itemsize]

    shape = property(lambda self: np.shape(self.value))
    ndim = property(lambda self: np.ndim(self.value))
    size = property(lambda self: np.size(self.value))
    T = property(lambda self: self.moved(np.transpose))
    mT = property(lambda self: self.moved(np.matrix_transpose))

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __array__(self, *_how: Any, **_options: Any) -> ref.Array:
        raise no_rule("making a plain array, which would drop the bound")

    def moved(self, move: Callable[[Any], Any]) -> "Bounded":
        """Rearranging numbers adds no error."""
        error = None if self.error is None else move(self.error)
        return Bounded(move(self.value), error, self.dtype)

    def __getitem__(self, index: Any) -> "Bounded":
        return self.moved(lambda a: a[index])

    def __setitem__(self, index: Any, other: "Bounded") -> None:
        if self.error is None:
            self.error = np.zeros_like(self.value)
        self.value[index], self.error[index] = other.value, plus(other.error, np.zeros(()))

    def reshape(self, *shape: Any) -> "Bounded":
        return self.moved(lambda a: a.reshape(*shape))

    def transpose(self, *axes: Any) -> "Bounded":
        return self.moved(lambda a: a.transpose(*axes))

    def astype(self, dtype: Any) -> "Bounded":
        if np.dtype(dtype) != self.dtype:
            raise no_rule(f"a cast to {np.dtype(dtype)}")
        return self.moved(lambda a: a.astype(np.float64))

    def argmax(self, axis: int) -> ref.Array:
        return self.value.argmax(axis)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> "Bounded":
        return self.moved(lambda a: a.max(axis, keepdims=keepdims))

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> "Bounded":
        value = self.value.sum(axis, keepdims=keepdims)
        error = sum_error(self.value, value, self.eps, axis, keepdims=keepdims)
        inherited = self.moved_error(lambda a: a.sum(axis, keepdims=keepdims))
        return Bounded(value, plus(error, inherited), self.dtype)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        total = self.sum(axis, keepdims=keepdims)
        return total / (self.size // total.size)

    def moved_error(self, move: Callable[[Any], Any]) -> Error:
        return None if self.error is None else move(self.error)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **how: Any
    ) -> "Bounded":
        name = ufunc.__name__.removesuffix(" (vectorized)")
        if method != "__call__":
            raise no_rule(f"{name}.{method}")
        if how or name not in RULES:
            raise no_rule(" with ".join([name, *how]))
        if out is not None and out[0] is not inputs[0]:
            raise no_rule(f"{name} with out")
        if out is not None and not isinstance(out[0], Bounded):
            raise no_rule(f"{name} into a plain array, which would drop the bound")
        operands = [self.like(operand) for operand in inputs]
        value = ufunc(*(operand.value for operand in operands))
        value = np.asarray(value, np.float64) if name == "erf" else value
        error = RULES[name](value, *operands)
        if error is not None and np.shape(error) != np.shape(value):
            error = np.broadcast_to(error, np.shape(value))
        if out is None:
            return Bounded(value, error, self.dtype)
        out[0].value, out[0].error = value, error  # never written into: it may be a recorded array
        return out[0]

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        match name, args, list(kwargs):
            case "where", [condition, a, b], []:
                return select(self.like(condition), self.like(a), self.like(b))
            case "clip", [a, low, high], []:
                return np.minimum(np.maximum(a, low), high)
            case "dot", [a, b], [] if a.ndim == b.ndim == 2:
                return a @ b
            case "zeros_like", [_], [] | ["shape"]:
                return Bounded(np.zeros_like(self.value, **kwargs), None, self.dtype)
            case "pad", [a, widths], [] | ["constant_values"] if a is self:
                error = self.moved_error(lambda e: np.pad(e, widths))
                return Bounded(np.pad(self.value, widths, **kwargs), error, self.dtype)
            case _, [a, *rest], _ if name in MOVES and a is self:
                return self.moved(lambda array: function(array, *rest, **kwargs))
        raise no_rule(" with ".join([name, *kwargs]))

    def like(self, operand: Any) -> "Bounded":
        return operand if isinstance(operand, Bounded) else Bounded(operand, None, self.dtype)


EPS = {size: float(np.finfo(f"f{size}").eps) for size in (4, 8)}
MOVES = {"moveaxis", "expand_dims", "broadcast_to", "sliding_window_view", "transpose"}


def plus(a: Error, b: Error) -> Error:
    return b if a is None else a if b is None else a + b


def times(error: Error, factor: Any) -> Error:
    return None if error is None else error * np.abs(factor)


def rounded(value: Any, eps: float, *inherited: Error) -> Error:
    """One operation's own rounding, on top of what its inputs' errors do to it."""
    error = np.abs(value)
    error *= eps
    for part in inherited:
        if part is not None:
            error += part
    return error


def product(value: Any, a: Bounded, b: Bounded) -> Error:
    error: Error = product_error(a.value, b.value, value, a.dtype)
    error = plus(error, a.moved_error(lambda e: e @ np.abs(b.value)))
    return plus(error, b.moved_error(lambda e: np.abs(a.value) @ e))


def multiply(value: Any, a: Bounded, b: Bounded) -> Error:
    from_b = None if b.error is None else b.error * plus(np.abs(a.value), a.error)
    return rounded(value, a.eps, times(a.error, b.value), from_b)


def divide(value: Any, a: Bounded, b: Bounded) -> Error:
    inherited = plus(a.error, times(b.error, value))
    # What is divided may have underflowed, and a small divisor makes that count.
    inherited = plus(inherited, np.finfo(a.dtype).tiny)
    assert inherited is not None
    return rounded(value, a.eps, inherited / np.abs(b.value))


def root(value: Any, a: Bounded) -> Error:
    # Its input may have underflowed, and the root of so small a number is not small.
    error = plus(a.error, np.finfo(a.dtype).tiny)
    assert error is not None
    return rounded(value, a.eps, error / np.maximum(value, np.sqrt(error)))


def power(value: Any, a: Bounded, n: Bounded) -> Error:
    if n.error is not None or np.ndim(n.value):
        raise no_rule("a power that is not a constant")
    if a.error is None or n.value == 0:
        return rounded(value, a.eps / 2)
    # Near 0 the slope changes fast, so it is taken no nearer than the error.
    base = np.maximum(np.abs(a.value), a.error + np.finfo(a.dtype).tiny)
    return rounded(value, a.eps / 2, a.error * abs(n.value) * base ** (n.value - 1))


def smooth(slope: Callable[[Any, Any], Any], by_way_of_one: bool = False) -> Callable[..., Error]:
    """A library function, good to two roundings. Frameworks may compute expm1 and log1p by way
    of exp(x) - 1 and log(1 + x), which rounds at the size of 1."""

    def rule(value: Any, a: Bounded) -> Error:
        inherited = a.moved_error(lambda e: e * np.abs(slope(a.value, value)))
        least: Any = a.eps if by_way_of_one else float(np.finfo(a.dtype).tiny)  # it may underflow
        error: Any = rounded(value, 2 * a.eps, inherited, least)
        return np.where(np.isinf(value), 0, error)  # log(0) is exactly -inf

    return rule


def undecided(_value: Any, a: Bounded, b: Bounded) -> Error:
    margin = plus(a.error, b.error)
    return None if margin is None else (np.abs(a.value - b.value) < 4 * margin).astype(float)


def extreme(value: Any, a: Bounded, b: Bounded) -> Error:
    """The winner's error, or both errors where the contest is close."""
    if (close := undecided(value, a, b)) is None:
        return None
    of_a, of_b = (0 if x.error is None else x.error for x in (a, b))
    return np.where(close, of_a + of_b, np.where(value == a.value, of_a, of_b))


def select(condition: Bounded, a: Bounded, b: Bounded) -> Bounded:
    error = None
    if a.error is not None or b.error is not None:
        error = np.where(condition.value, *(0 if x.error is None else x.error for x in (a, b)))
    if condition.error is not None:
        error = plus(error, np.where(condition.error, np.abs(a.value - b.value), 0))
    value = np.where(condition.value, a.value, b.value)
    return Bounded(value, None if error is None else np.broadcast_to(error, value.shape), a.dtype)


RULES: dict[str, Callable[..., Error]] = {
    **dict.fromkeys(("add", "subtract"), lambda v, a, b: rounded(v, a.eps, a.error, b.error)),
    **dict.fromkeys(("negative", "absolute"), lambda v, a: a.error),
    **dict.fromkeys(("maximum", "minimum"), extreme),
    **dict.fromkeys(("greater", "greater_equal", "less", "less_equal", "equal"), undecided),
    "bitwise_and": lambda v, a, b: plus(a.error, b.error),
    "sign": lambda v, a: times(undecided(v, a, a.like(0)), 2),
    "multiply": multiply,
    "square": lambda v, a: multiply(v, a, a),
    "divide": divide,
    "matmul": product,
    "sqrt": root,
    "power": power,
    "exp": smooth(lambda x, y: y),
    "expm1": smooth(lambda x, y: y + 1, by_way_of_one=True),
    "log": smooth(lambda x, y: 1 / x),
    "log1p": smooth(lambda x, y: 1 / (1 + x), by_way_of_one=True),
    "tanh": smooth(lambda x, y: 1 - y * y),
    "erf": smooth(lambda x, y: 2 / math.sqrt(math.pi) * np.exp(-x * x)),
}
