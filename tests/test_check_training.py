"""What real training does besides calling the layers: hooks, schedulers, and earlier steps."""

import copy
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import torch
from keras import layers as L
from keras import optimizers as K
from small_models import ROWS, TARGET, sequential
from torch import nn, optim

from gradparity import CannotCompare, check, copy_weights

pytestmark = pytest.mark.usefixtures("seeded")


def twins(*between, kind=keras.Sequential):
    ours = sequential(nn.Tanh())
    theirs = kind([keras.Input((4,)), L.Dense(4, "tanh", name="body"), *between, L.Dense(3)])
    copy_weights(ours, theirs)
    return ours, theirs


def checked(ours, optimizer, theirs, keras_optimizer=None):
    if keras_optimizer:
        theirs.compile(keras_optimizer, "mse")
    return check((ours, nn.MSELoss(), optimizer), theirs, ROWS, TARGET)


def codes(report):
    return [finding.code for finding in report.findings]


def step(model, optimizer, x=ROWS):
    optimizer.zero_grad()
    nn.MSELoss()(model(torch.tensor(x).float()), torch.tensor(TARGET).float()).backward()
    optimizer.step()


def test_a_hook_on_the_accumulated_gradient_counts():
    def clip(weight):
        weight.grad.clamp_(-0.01, 0.01)

    ours, theirs = twins()
    for weight in ours.parameters():
        weight.register_post_accumulate_grad_hook(clip)
    optimizer = optim.SGD(ours.parameters(), 0.1)
    assert codes(checked(ours, optimizer, theirs, K.SGD(0.1))) == ["gradient-clipping"]
    assert checked(ours, optimizer, theirs, K.SGD(0.1, clipvalue=0.01)).agrees
    assert {finding.stage for finding in check(ours, theirs, ROWS).findings} == {"backward"}


def test_a_keras_optimizer_is_stepped_as_fit_steps_it():
    class Halving(K.SGD):
        def apply_gradients(self, pairs):
            return super().apply_gradients([(g / 2, w) for g, w in pairs])

    ours, theirs = twins()
    assert not checked(ours, optim.SGD(ours.parameters(), 0.1), theirs, Halving(0.1)).agrees


def test_a_loss_scale_cancels_out():
    ours, theirs = twins()
    scaled = K.SGD(0.128, loss_scale_factor=128.0)
    assert checked(ours, optim.SGD(ours.parameters(), 0.128), theirs, scaled).agrees
    assert codes(checked(ours, optim.SGD(ours.parameters(), 0.001), theirs)) == ["learning-rate"]
    assert scaled.loss_scale_factor == 128


def test_a_layer_frozen_after_fit_needs_compiling_again():
    ours, theirs = twins()
    theirs.compile(used := K.SGD(0.1, 0.9), "mse")
    theirs.fit(ROWS, TARGET, verbose=0)
    copy_weights(theirs, ours)
    theirs.get_layer("body").trainable = False
    ours[0].requires_grad_(False)
    optimizer = optim.SGD(ours.parameters(), 0.1, 0.9)
    with pytest.raises(CannotCompare, match="body/kernel: it was frozen after training began"):
        checked(ours, optimizer, theirs)
    assert codes(checked(ours, optimizer, theirs, used)) == ["optimizer-state"]
    assert checked(ours, optimizer, theirs, K.SGD(0.1, 0.9)).agrees


def test_an_optimizer_built_before_a_layer_was_unfrozen():
    ours, theirs = twins()
    (stale := K.SGD(0.1)).build(theirs.layers[-1].weights)
    with pytest.raises(CannotCompare, match=r"built without .*body/kernel"):
        checked(ours, optim.SGD(ours.parameters(), 0.1), theirs, stale)


@pytest.mark.parametrize("held", [False, True])
def test_what_a_hook_steps_is_put_back(held):
    ours, theirs = twins()
    optimizer = optim.SGD(ours.parameters(), 0.1)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)
    average = optim.swa_utils.AveragedModel(ours)
    loop = SimpleNamespace(schedulers=[scheduler])
    hook = (lambda *_: loop.schedulers[0].step()) if held else (lambda *_: scheduler.step())
    optimizer.register_step_post_hook(hook)
    optimizer.register_step_post_hook(lambda *_: average.update_parameters(ours))
    before = copy.deepcopy([scheduler.state_dict(), average.state_dict()])
    for _ in range(2):
        report = checked(ours, optimizer, theirs, K.SGD(K.schedules.CosineDecay(0.1, 10)))
        assert report.agrees, report
    assert scheduler.state_dict() == before[0]
    torch.testing.assert_close(average.state_dict(), before[1], rtol=0, atol=0)


def test_schedules_that_part():
    ours, theirs = twins()
    optimizer = optim.SGD(ours.parameters(), 0.1)
    scheduler = optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    optimizer.register_step_post_hook(lambda *_: scheduler.step())
    smooth, stairs = (K.schedules.ExponentialDecay(0.1, 2, 0.5, on) for on in (False, True))
    [finding] = checked(ours, optimizer, theirs, K.SGD(smooth)).findings
    assert (finding.code, finding.step) == ("schedule", 2)
    assert "0.1 in PyTorch and 0.0707107 in Keras" in finding.cause
    assert finding.fix.endswith("decay_steps=2, decay_rate=0.5, staircase=True))")
    assert checked(ours, optimizer, theirs, K.SGD(stairs)).agrees


def after_steps(keras_rows):
    ours, theirs = twins()
    optimizer = optim.SGD(ours.parameters(), 0.1, 0.9)
    theirs.compile(K.SGD(0.1, 0.9), "mse", run_eagerly=True)
    for _ in range(4):
        step(ours, optimizer)
        theirs.train_on_batch(keras_rows, TARGET)
    copy_weights(ours, theirs)
    return ours, optimizer, theirs


def test_states_that_may_differ_by_rounding_alone_get_no_verdict():
    ours, optimizer, theirs = after_steps(ROWS)
    optimizer.state[ours[0].bias]["momentum_buffer"] *= 1 + 1e-5  # so on any processor
    with pytest.raises(CannotCompare, match="may be rounding in those steps"):
        checked(ours, optimizer, theirs)
    optimizer.param_groups[0]["nesterov"] = True
    report = checked(ours, optimizer, theirs)
    assert codes(report) == ["nesterov"]
    assert report.notes[0].startswith("Not judged")


def test_states_that_plainly_differ_are_both_started_afresh():
    ours, optimizer, theirs = after_steps(ROWS * 2)
    [finding] = checked(ours, optimizer, theirs).findings
    assert finding.code == "optimizer-state"
    for_keras, for_torch = finding.fix.split("  # and in PyTorch: ")
    exec(for_torch, {"optimizer": optimizer})
    exec(for_keras, names := {"optimizer": theirs.optimizer})
    assert checked(ours, optimizer, theirs, names["optimizer"]).agrees


def with_penalty(model, reduce):
    """A loss with a penalty on the squares of the hidden layer's output."""
    kept = {}
    model[1].register_forward_hook(lambda *call: kept.update(hidden=call[-1]))
    return lambda output, y: nn.MSELoss()(output, y) + reduce(kept["hidden"] ** 2)


def test_a_loss_added_by_a_layer_counts():
    class Penalty(L.Layer):
        def call(self, x):
            self.add_loss(keras.ops.mean(x**2))
            return x

    ours, theirs = twins(Penalty(name="mine"))
    optimizer = optim.SGD(ours.parameters(), 0.1)
    assert not checked(ours, optimizer, theirs, K.SGD(0.1)).agrees
    assert check((ours, with_penalty(ours, torch.mean), optimizer), theirs, ROWS, TARGET).agrees


def test_an_activity_regularizer_counts():
    ours, theirs = twins(L.ActivityRegularization(l2=0.1, name="mine"))
    optimizer = optim.SGD(ours.parameters(), 0.1)
    assert not checked(ours, optimizer, theirs, K.SGD(0.1)).agrees
    losses = [with_penalty(ours, lambda x, n=n: 0.1 * x.sum() / n) for n in (1, len(ROWS))]
    assert sum(check((ours, loss, optimizer), theirs, ROWS, TARGET).agrees for loss in losses) == 1


def test_a_fix_says_what_else_shapes_the_loss():
    class Doubling(keras.Sequential):
        def compute_loss(self, *arguments, **options):
            return 2 * super().compute_loss(*arguments, **options)

    ours, theirs = twins(kind=Doubling)
    [finding] = checked(ours, optim.SGD(ours.parameters(), 0.1), theirs, K.SGD(0.1)).findings
    assert finding.fix.endswith("# and without the compute_loss of Doubling")


def test_a_float64_loss_that_is_returned_as_float32():
    model = nn.Linear(4, 3).double()
    near = model(torch.tensor(ROWS)).detach().numpy() + 1e-4 * np.sign(TARGET)
    rounded = model, lambda output, y: nn.MSELoss()(output, y).float()
    assert codes(check((model, nn.MSELoss()), rounded, ROWS, near)) == ["float32"]


def hooked_on_each(model, hook):
    return [weight.register_hook(hook) for weight in model.parameters()]


def test_a_hook_that_clips_is_clipping():
    ours, theirs = twins()
    hooked_on_each(ours, lambda g: g.clamp(-0.01, 0.01))
    optimizer = optim.SGD(ours.parameters(), 0.1)
    assert checked(ours, optimizer, theirs, K.SGD(0.1, clipvalue=0.01)).agrees


def test_any_other_gradient_hook_is_named():
    ours, theirs = twins()
    [handle, *_] = hooked_on_each(ours[0], lambda g: g * 0.1 if g.ndim == 2 else None)
    optimizer = optim.SGD(ours.parameters(), 0.1)
    [finding] = checked(ours, optimizer, theirs, K.SGD(0.1)).findings
    assert finding.code == "gradient-hook" and "0.weight" in finding.cause
    exec(finding.fix, {"handle": handle})
    assert checked(ours, optimizer, theirs).agrees


class Annealing(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        y = x * float(self.scale)
        if self.training:
            self.scale *= 0.5
        return y


@pytest.mark.parametrize("scale", [1.0, torch.tensor(1.0)])
def test_a_layers_own_state_lasts_between_steps_and_no_longer(scale):
    ours, theirs = twins()
    ours.insert(2, layer := Annealing(scale))
    [finding] = checked(ours, optim.SGD(ours.parameters(), 0.1), theirs, K.SGD(0.1)).findings
    assert (finding.code, finding.step, layer.scale) == ("layer-on-one-side", 2, 1)


def test_an_optimizers_own_state_lasts_between_steps_and_no_longer():
    class Decaying(optim.SGD):
        def __init__(self, weights):
            super().__init__(weights, 0.1)
            self.history = {"rates": [0.1]}

        def step(self):
            super().step()
            self.history["rates"].append(self.history["rates"][-1] / 2)
            self.param_groups[0]["lr"] = self.history["rates"][-1]

    ours, theirs = twins()
    optimizer = Decaying(ours.parameters())
    assert checked(ours, optimizer, theirs, K.SGD(K.schedules.ExponentialDecay(0.1, 1, 0.5))).agrees
    assert (optimizer.history, optimizer.param_groups[0]["lr"]) == ({"rates": [0.1]}, 0.1)


def test_a_layer_that_a_hook_freezes():
    ours, theirs = twins()
    optimizer = optim.SGD(ours.parameters(), 0.1)
    optimizer.register_step_post_hook(lambda *_: ours[0].requires_grad_(False))
    [finding] = checked(ours, optimizer, theirs, K.SGD(0.1)).findings
    assert (finding.code, finding.step, ours[0].weight.requires_grad) == ("frozen", 2, True)


def test_a_keras_layers_counter_is_put_back():
    class Counting(L.Layer):
        calls = steps = 0

        def call(self, x, training=False):
            self.calls += 1
            if training:
                self.steps += 1
            return x

    ours, theirs = twins(layer := Counting())
    calls = layer.calls
    assert checked(ours, optim.SGD(ours.parameters(), 0.1), theirs, K.SGD(0.1)).agrees
    assert (layer.calls, layer.steps) == (calls, 0)


def test_a_loss_with_a_parameter_of_its_own():
    ours, variance = sequential(nn.Tanh()), nn.Parameter(torch.zeros(()))
    optimizer = optim.SGD([*ours.parameters(), variance], 0.1)
    side = ours, lambda output, y: nn.MSELoss()(output, y) + variance, optimizer
    assert check(side, side, ROWS, TARGET).agrees
    assert codes(check(side, (ours, nn.MSELoss(), optimizer), ROWS, TARGET)) == [
        "weight-on-one-side"
    ]


@pytest.mark.parametrize(
    ("method", "named"), [("train_step", "no gradient"), ("predict_step", "the predict_step of")]
)
def test_a_step_replaced_on_the_model_itself_is_refused(method, named):
    ours, theirs = twins()
    setattr(theirs, method, lambda data: data)
    with pytest.raises(CannotCompare, match=named):
        checked(ours, optim.SGD(ours.parameters(), 0.1), theirs, K.SGD(0.1))
