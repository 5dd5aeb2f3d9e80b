"""Traces a user's code into one graph, and leaves their own `tf.function`s as they were."""

import contextlib
import io
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from ..closures import names_in
from ..source_lines import is_users
from .models import VARIABLES, held

Function = type(tf.function(lambda: None))
EagerVariable = type(tf.Variable(0))  # made without asking any variable creator
unconverted = tf.autograph.experimental.do_not_convert
ABSENT = object()


@contextmanager
def replaced(owner: Any, name: str, stand_in: Any) -> Iterator[None]:
    """An attribute of an object, or an item of a dict."""
    own = owner if isinstance(owner, dict) else vars(owner)
    kept = {name: own[name]} if name in own else {}
    own[name] = stand_in
    try:
        yield
    finally:
        del own[name]
        own.update(kept)


@contextmanager
def set_on_class(kind: type, name: str, stand_in: Any) -> Iterator[None]:
    kept = vars(kind).get(name, ABSENT)
    setattr(kind, name, stand_in)
    try:
        yield
    finally:
        if kept is ABSENT:
            delattr(kind, name)
        else:
            setattr(kind, name, kept)


def intercepted(kind: type, name: str, watcher: Callable[..., Any]) -> Any:
    """This thread's calls of a method go to `watcher(method, instance, ...)`."""
    method, thread = getattr(kind, name), threading.get_ident()

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return method(*args, **kwargs)
        return watcher(method, *args, **kwargs)

    stand_in.__wrapped__ = method  # type: ignore[attr-defined]
    return set_on_class(kind, name, unconverted(stand_in))


def applied(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def created_at_once(options: dict[str, Any]) -> Any:
    """Otherwise `tf.function` would run the user's code a second time."""
    start = options["initial_value"]
    if tf.is_symbolic_tensor(start) and (start := tf.get_static_value(start)) is None:
        raise ValueError("it makes a variable from a tensor: make its variables before it runs")
    kept = {
        name: options.get(name) for name in ("trainable", "name", "dtype", "shape", "constraint")
    }
    with tf.init_scope():
        return EagerVariable(start, **kept)


class Tracer:
    def __init__(self, converts: bool) -> None:
        """With `converts`, the user's code may use `len`, `if` and `for` on tensors."""
        self.converts = converts
        self.inlined: list[tuple[Any, Any]] = []  # each `tf.function` called, and its arguments
        self.depth = 0  # of those that are running
        self.created: list[tf.Variable] = []  # which a graph does not keep alive

    def create(self, _next_creator: Callable[..., Any], **options: Any) -> tf.Variable:
        self.created.append(created_at_once(options))
        return self.created[-1]

    def graph_of(self, function: Callable[..., None], specs: list[tf.TensorSpec]) -> Any:
        def body(*tensors: tf.Tensor) -> None:
            with (
                tf.variable_creator_scope(self.create),
                intercepted(Function, "__call__", self.inline),
            ):
                function(*tensors)

        return tf.function(body, autograph=False).get_concrete_function(*specs)

    def inline(self, call: Callable[..., Any], function: Any, *args: Any, **kwargs: Any) -> Any:
        if type(function) is not Function or tf.executing_eagerly():  # a loaded one has no code
            return call(function, *args, **kwargs)
        self.inlined.append((function, tf.nest.map_structure(spec_of, (args, kwargs))))
        code = function.python_function
        if self.converts:
            code = partial(tf.autograph.to_graph(applied), code)
        self.depth += 1
        try:
            return code(*args, **kwargs)
        finally:
            self.depth -= 1

    def traceable(self, function: Any) -> Any:
        code = getattr(function, "__code__", None)
        if not (self.converts and code and is_users(code.co_filename)):
            return function
        return partial(tf.autograph.to_graph(applied), function)

    @contextmanager
    def reading_numbers(self, functions: list[Any]) -> Iterator[None]:
        """Eager code may take a tensor's number. It gets a tensor without a gradient instead, so
        that whatever it goes on to do with that is either recorded or fails."""

        def as_float(thing: Any = 0.0) -> Any:
            if not (tf.is_symbolic_tensor(thing) or isinstance(thing, VARIABLES)):
                return float(thing)
            tensor = tf.convert_to_tensor(thing) if self.depth else number_of(thing)
            return tensor if tensor.dtype.is_floating else tf.cast(tensor, tf.float32)

        with ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            symbolic = type(tf.constant(0))
            stack.enter_context(set_on_class(symbolic, "numpy", property(numpy_method)))
            stack.enter_context(set_on_class(symbolic, "__format__", lambda self, _: str(self)))
            stack.enter_context(intercepted(keras.Variable, "numpy", variable_number))
            stand_ins = {"float": as_float, "print": lambda *_, **__: None}
            for function in functions if self.converts else ():
                code, names = function.__code__, function.__globals__
                if is_users(code.co_filename) and "-packages" not in code.co_filename:
                    for name in stand_ins.keys() & names_in(code) - names.keys():
                        stack.enter_context(replaced(names, name, unconverted(stand_ins[name])))
            yield


def spec_of(thing: Any) -> Any:
    return tf.TensorSpec(thing.shape, thing.dtype) if isinstance(thing, tf.Tensor) else thing


def number_of(thing: Any) -> tf.Tensor:
    return tf.stop_gradient(tf.convert_to_tensor(held(thing)))


def numpy_method(tensor: tf.Tensor) -> Callable[[], tf.Tensor]:
    """The frameworks tell a traced tensor by its lack of this method, so they never see it."""
    caller = sys._getframe(1).f_code.co_filename
    if not (is_users(caller) or "__autograph_generated" in caller):
        raise AttributeError("numpy")
    return unconverted(lambda: number_of(tensor))


def variable_number(method: Callable[..., Any], variable: Any) -> Any:
    return method(variable) if tf.executing_eagerly() else number_of(variable)
