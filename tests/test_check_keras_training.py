"""Training as people write it in Keras and TensorFlow, against PyTorch."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers as L
from keras import optimizers as K
from small_models import LABELS, ROWS, TARGET, sequential
from torch import nn, optim

from gradparity import CannotCompare, Step, check, copy_weights

pytestmark = pytest.mark.usefixtures("seeded")
MSE, X, Y = keras.losses.MeanSquaredError(), ROWS.astype("float32"), TARGET.astype("float32")


def twins(kind=keras.Sequential, **options):
    ours = sequential(nn.Tanh())
    theirs = kind([keras.Input((4,)), L.Dense(4, "tanh", **options), L.Dense(3)])
    copy_weights(ours, theirs)
    return ours, theirs


def sgd(model, rate=0.1, loss=None):
    return model, loss or nn.MSELoss(), optim.SGD(model.parameters(), rate)


def codes(first, second, y=TARGET):
    return [finding.code for finding in check(first, second, ROWS, y).findings]


def gradients(model, x, y):
    with tf.GradientTape() as tape:
        loss = MSE(y, model(x, training=True))
    return loss, tape.gradient(loss, model.trainable_variables)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function(jit_compile=True)])
def test_a_tape_that_clips(wrap):
    ours, theirs = twins()
    optimizer, tracker, before = K.SGD(0.1, 0.9), keras.metrics.Mean(), theirs.get_weights()

    @wrap
    def train(x, y):
        loss, found = gradients(theirs, x, y)
        optimizer.apply([tf.clip_by_value(g, -0.01, 0.01) for g in found], theirs.weights)
        tracker.update_state(loss)

    side = ours, nn.MSELoss(), optim.SGD(ours.parameters(), 0.1, 0.9)
    assert codes(side, Step(train, theirs, optimizer)) == ["gradient-clipping"]
    for weight in ours.parameters():
        weight.register_hook(lambda g: g.clamp(-0.01, 0.01))
    assert codes(side, Step(train, theirs, optimizer)) == []
    assert not optimizer.built and len(optimizer.variables) == 2 and tracker.result() == 0
    np.testing.assert_equal(theirs.get_weights(), before)
    train(tf.constant(X), tf.constant(Y))
    assert optimizer.iterations == 1 and tracker.result() > 0


def test_an_eager_function_that_counts_and_logs(capsys):
    ours, theirs = twins()
    history = []

    def train(x, y):
        loss, found = gradients(theirs, x, y)
        for weight, gradient in zip(theirs.weights, found, strict=True):
            weight.assign_sub(0.1 * 0.5 ** len(history) * gradient)
        history.append(float(loss))
        print(f"{loss.numpy():.3f}")

    halving = twins()[1]
    halving.set_weights(theirs.get_weights())
    other = halving, MSE, K.SGD(K.schedules.ExponentialDecay(0.1, 1, 0.5))
    assert codes(other, Step(train, theirs)) == []
    assert check(sgd(ours), Step(train, theirs), ROWS, TARGET).findings[0].step == 2
    assert history == [] and capsys.readouterr().out == ""


def test_a_number_that_goes_back_into_the_loss_has_no_gradient():
    ours, theirs = twins()
    optimizer = K.SGD(0.1)

    def train(x, y):
        with tf.GradientTape() as tape:
            loss = MSE(y, theirs(x))
            loss = loss * float(loss)
        optimizer.apply(tape.gradient(loss, theirs.weights), theirs.weights)

    mse, step = nn.MSELoss(), Step(train, theirs, optimizer)
    assert not codes(sgd(ours, loss=lambda a, b: mse(a, b) * mse(a, b).detach()), step)
    assert codes(sgd(ours, loss=lambda a, b: mse(a, b) ** 2), step)


def test_accumulation_in_variables_and_in_the_optimizer():
    _, theirs = twins()
    optimizer, count = K.SGD(0.1), tf.Variable(0)
    sums = [tf.Variable(tf.zeros(weight.shape)) for weight in theirs.weights]

    @tf.function
    def train(x, y):
        for total, gradient in zip(sums, gradients(theirs, x, y)[1]):  # noqa: B905
            total.assign_add(gradient / 2)
        if count.assign_add(1) % 2 == 0:
            optimizer.apply([tf.identity(total) for total in sums], theirs.weights)
            for total in sums:
                total.assign(tf.zeros_like(total))

    step = Step(train, theirs, optimizer)
    assert not codes((theirs, MSE, K.SGD(0.1, gradient_accumulation_steps=2)), step)
    assert codes((theirs, MSE, K.SGD(0.1, gradient_accumulation_steps=3)), step)
    assert count.numpy() == 0


def test_keras_own_steps_with_a_scaled_loss():
    ours, theirs = twins()
    theirs.compile(K.LossScaleOptimizer(K.SGD(0.1)), "mse", metrics=["mae"])
    for side in (theirs, Step(theirs.train_on_batch, theirs)):
        assert not codes(sgd(ours), side)
    assert codes(sgd(ours, 0.2), Step(lambda x, y: theirs.train_step((x, y)), theirs))
    assert not theirs.optimizer.inner_optimizer.built and theirs.train_function is None
    assert np.isfinite(theirs.train_on_batch(X, Y)).all()


def test_a_train_step_that_takes_x_alone():
    class Own(keras.Sequential):
        def train_step(self, x):
            self.optimizer.apply(gradients(self, x, x[:, :3])[1], self.weights)
            return {}

    ours, theirs = twins(Own)
    theirs.compile(K.SGD(0.1))
    assert not codes(sgd(ours), theirs, ROWS[:, :3])
    assert codes(sgd(ours, 0.2), theirs, ROWS[:, :3]) == ["learning-rate"]


def test_a_loss_by_name_and_sample_weights():
    ours, theirs = twins()
    theirs.add(L.Softmax())
    assert not codes(sgd(ours, loss=nn.CrossEntropyLoss()), (theirs, "ce", K.SGD(0.1)), LABELS)
    ours, theirs = twins()
    weights = np.linspace(0, 2, len(X), dtype="float32")
    batches = tf.data.Dataset.from_tensors((X, Y, weights)).repeat(3)
    optimizer = optim.SGD(ours.parameters(), 0.1)

    def weighing(power):
        def train(x, y, w):
            optimizer.zero_grad()
            (((ours(x) - y) ** 2).mean(1) * w**power).mean().backward()
            optimizer.step()

        return Step(train, ours, optimizer)

    assert check(weighing(1), (theirs, "mse", K.SGD(0.1)), batches).agrees
    assert not check(weighing(0), (theirs, MSE, K.SGD(0.1)), batches).agrees


def test_a_constraint():
    ours, theirs = twins(kernel_constraint="non_neg")
    side = sgd(ours)
    assert codes(side, (theirs, MSE, K.SGD(0.1)))
    side[2].register_step_post_hook(lambda *_: ours[0].weight.detach().clamp_(min=0))
    assert not codes(side, (theirs, MSE, K.SGD(0.1)))


def test_any_optimizer():
    class Signs(keras.Optimizer):
        def __init__(self, size):
            super().__init__(size)

        def update_step(self, gradient, variable, rate):
            self.assign_sub(variable, rate * tf.sign(gradient))

    ours, theirs = twins()
    assert not codes((theirs, MSE, K.Lion(0.01, 1e-30)), (theirs, MSE, Signs(0.01)))
    assert codes(sgd(ours, 0.01), (theirs, MSE, Signs(0.01)))
    several = K.MultiOptimizer(K.OptimizerMap(K.SGD(0.1), {".*bias": K.SGD(0.2)}))
    groups = [{"params": [w], "lr": 0.1 * (3 - w.ndim)} for w in ours.parameters()]
    assert not codes((ours, nn.MSELoss(), optim.SGD(groups)), (theirs, MSE, several))
    assert codes(sgd(ours), (theirs, MSE, several))
    with pytest.raises(CannotCompare, match="as its learning_rate"):
        codes(sgd(ours), (theirs, MSE, K.SGD(0.1), K.schedules.CosineDecay(0.1, 9)))


class Affine(tf.Module):
    def __init__(self, linear):
        super().__init__()
        self.w = tf.Variable(linear.weight.detach().numpy().T)
        self.b = tf.Variable(linear.bias.detach().numpy())

    def __call__(self, x):
        return x @ self.w + self.b


class Plain(tf.Module):
    def __init__(self, model):
        super().__init__()
        self.parts = [Affine(model[0]), Affine(model[-1])]

    @tf.function(input_signature=[tf.TensorSpec((None, 4))])
    def __call__(self, x):
        return self.parts[1](tf.tanh(self.parts[0](x)))


def test_a_module_and_saved_models(tmp_path):
    ours, theirs = twins()
    module = Plain(ours)
    assert not codes(sgd(ours), (module, MSE, K.SGD(0.1)))
    tf.saved_model.save(module, tmp_path / "plain")
    theirs.export(tmp_path / "exported", verbose=False)
    plain, exported = (tf.saved_model.load(tmp_path / name) for name in ("plain", "exported"))
    for saved in (plain, exported, exported.signatures["serving_default"]):
        assert check(ours, saved, ROWS).agrees
    with torch.no_grad():
        ours[-1].bias += 0.1
    assert not check(ours, exported, ROWS).agrees
    assert "parts.1" in str(check(ours, module, ROWS).findings[0])


def test_a_step_that_was_traced_before_a_change_is_refused():
    ours, theirs = twins()
    theirs.compile(K.SGD(0.1, clipvalue=0.01), "mse", metrics=["mae"])
    theirs.fit(X, Y, batch_size=4, verbose=0)
    copy_weights(theirs, ours)
    assert codes(sgd(ours), theirs) == ["gradient-clipping"]
    theirs.optimizer.clipvalue = None
    with pytest.raises(CannotCompare, match="keeps the step that it traced"):
        codes(sgd(ours), theirs)


def test_a_rate_that_a_tf_function_has_frozen_is_refused():
    ours, theirs = twins()
    rates = [0.2]

    @tf.function
    def update(x, y):
        for weight, gradient in zip(theirs.weights, gradients(theirs, x, y)[1]):  # noqa: B905
            weight.assign_sub(rates[-1] * gradient)

    def train(x, y):
        rates.append(rates[-1] / 2)
        update(x, y)

    with pytest.raises(CannotCompare, match="function update, which keeps"):
        codes((theirs, MSE, K.SGD(K.schedules.ExponentialDecay(0.1, 1, 0.5))), Step(train, theirs))
    assert not codes(sgd(ours, 0.2), Step(update, theirs))


def test_a_method_that_averages_micro_batches():
    ours, theirs = twins()

    class Trainer:
        def __init__(self):
            self.optimizer = K.SGD(0.1)

        @tf.function
        def train(self, x, y):
            sums = [tf.zeros_like(weight) for weight in theirs.weights]
            for start in tf.range(0, 6, 3):
                found = gradients(theirs, x[start : start + 3], y[start : start + 3])[1]
                sums = [a + b for a, b in zip(sums, found)]  # noqa: B905
            self.optimizer.apply([total / 2 for total in sums], theirs.weights)

    trainer = Trainer()
    assert not codes(sgd(ours), Step(trainer.train, theirs))
    assert codes(sgd(ours, 0.2), Step(trainer.train, theirs)) == ["learning-rate"]
    assert not trainer.optimizer.built


def test_clipping_in_a_branch_that_the_batch_does_not_take():
    ours, theirs = twins()
    optimizer = K.SGD(0.1)

    def train(x, y):
        found = gradients(theirs, x, y)[1]
        norm = tf.linalg.global_norm(found)
        if norm > 100:
            found = [gradient * 100 / norm for gradient in found]
        optimizer.apply(found, theirs.weights)

    assert codes(sgd(ours), Step(train, theirs, optimizer))


def test_an_iterator_is_not_drawn_from():
    (ours, theirs), count = twins(), itertools.count()
    with pytest.raises(CannotCompare, match="draws from a count"):
        codes(sgd(ours), Step(lambda x, y: next(count), theirs))
    assert next(count) == 0


def test_a_loss_for_each_output():
    x = keras.Input((4,))
    model = keras.Model(x, [L.Dense(3, name=name)(x) for name in "ab"])
    model.compile(K.SGD(0.1), ["mse", "mae"])
    assert not codes(model, (model, {"b": "mae", "a": "mse"}, K.SGD(0.1)), (Y, Y))
    assert codes(model, (model, ["mse", "mse"], K.SGD(0.1)), (Y, Y))
