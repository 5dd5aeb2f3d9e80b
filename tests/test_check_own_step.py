"""PyTorch training as people write it: their own function, scheduler, data and compiled models."""

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F
from keras import layers
from keras.optimizers import SGD, schedules
from small_pairs import X, Y, codes, mlp, normal
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

from gradparity import CannotCompare, Step, assert_agree, check

CALLS = 0


def loop(model, optimizer, before_step=lambda: None, zero_grad=True, scheduler=None):
    def train_step(x, y):
        if zero_grad:
            optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        before_step()
        optimizer.step()
        if scheduler:
            scheduler.step()
        return loss.item()

    return Step(train_step, model, optimizer, *filter(None, [scheduler]))


def test_a_plain_loop_agrees_and_leaves_everything_as_it_was():
    (first, second), history, count = mlp(), [], 0
    optimizer = optim.SGD(first.parameters(), 0.1, momentum=0.9)
    before = copy.deepcopy(first.state_dict())

    def train_step(x, y):
        nonlocal count
        global CALLS
        count, CALLS = count + 1, CALLS + 1
        loss = F.mse_loss(first(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        history.append(loss.item())

    report = assert_agree(Step(train_step, first), (second, "mse", SGD(0.1, 0.9)), X, Y)
    assert "outputs, loss, gradients and updates over 3 steps" in report.verdict
    assert (count, CALLS, history, optimizer.state) == (0, 0, [], {})
    torch.testing.assert_close(first.state_dict(), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in first.parameters())


@pytest.mark.parametrize("swapped", [False, True])
def test_a_forgotten_zero_grad_shows_in_the_second_update(swapped):
    first, second = mlp()
    ours = loop(first, optim.SGD(first.parameters(), 0.1), zero_grad=False)
    sides = [ours, (second, "mse", SGD(0.1))]
    [finding] = check(*(sides[::-1] if swapped else sides), X, Y).findings
    assert (finding.stage, finding.step) == ("update", 2)


def test_a_fault_in_the_model_or_loss_is_named_through_a_step():
    first, second = mlp(nn.LeakyReLU(), layers.LeakyReLU())
    ours = loop(first, optim.SGD(first.parameters(), 0.1))
    report = check(ours, (second, "mae", SGD(0.1)), X, Y)
    assert codes(report) == ["leaky-slope", "different-loss"]


@pytest.mark.parametrize("limit", [0.1, 100.0], ids=["reached", "not reached"])
@pytest.mark.parametrize("in_python", [False, True])
def test_clipping_in_the_loop(limit, in_python):
    first, second = mlp()

    def clip():
        gradients = [weight.grad for weight in first.parameters()]
        if not in_python:
            nn.utils.clip_grad_norm_(first.parameters(), limit)
        elif (norm := nn.utils.get_total_norm(gradients).item()) > limit:
            for gradient in gradients:
                gradient *= limit / norm

    ours = loop(first, optim.SGD(first.parameters(), 0.1), clip)
    assert_agree(ours, (second, "mse", SGD(0.1, global_clipnorm=limit)), X, Y)
    for theirs in (SGD(0.1), SGD(0.1, global_clipnorm=2 * limit)):
        assert [f.stage for f in check(ours, (second, "mse", theirs), X, Y).findings] == ["update"]


@pytest.mark.parametrize("divisor", [2, 1])
def test_a_batch_taken_in_parts(divisor):
    first, second = mlp()
    optimizer = optim.SGD(first.parameters(), 0.1)

    def train_step(x, y):
        optimizer.zero_grad()
        for part, target in zip(x.chunk(2), y.chunk(2), strict=True):
            (F.mse_loss(first(part), target) / divisor).backward()
        optimizer.step()

    report = check(Step(train_step, first, optimizer), (second, "mse", SGD(0.1)), X, Y)
    assert report.agrees == (divisor == 2)


def accumulating(model, count, divides_loss):
    optimizer, seen = optim.SGD(model.parameters(), 0.1), [0]

    def train_step(x, y):
        loss = F.mse_loss(model(x), y)
        (loss / count if divides_loss else loss).backward()
        seen[0] += 1
        if seen[0] % count == 0:
            for weight in () if divides_loss else model.parameters():
                weight.grad /= count
            optimizer.step()
            optimizer.zero_grad()

    return Step(train_step, model, optimizer)


def test_accumulation_is_followed_until_the_weights_have_moved_twice():
    first, _ = mlp()
    ours = accumulating(first, 4, divides_loss=True)
    report = assert_agree(ours, accumulating(copy.deepcopy(first), 4, divides_loss=False), X, Y)
    assert "over 8 steps" in report.verdict
    assert not check(ours, accumulating(copy.deepcopy(first), 5, divides_loss=True), X, Y).agrees


@pytest.mark.parametrize("rate", [0.1, 0.11])
def test_an_update_written_by_hand(rate):
    first, second = mlp()

    def train_step(x, y):
        weights = list(first.parameters())
        gradients = torch.autograd.grad(((first(x) - y) ** 2).mean(), weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.data -= rate * gradient

    assert check(Step(train_step, first), (second, "mse", SGD(0.1)), X, Y).agrees == (rate == 0.1)


def test_the_verdict_names_what_the_function_may_do_at_other_times():
    (first, second), count = mlp(), [0]
    optimizer = optim.SGD(first.parameters(), 0.1)

    def train_step(x, y):
        count[0] += 1
        optimizer.zero_grad()
        if (loss := F.mse_loss(first(x), y)).item() < 1000:
            loss.backward()
            optimizer.step()
        if count[0] % 100 == 0:
            optimizer.param_groups[0]["lr"] /= 10

    verdict = check(Step(train_step, first, optimizer), (second, "mse", SGD(0.1)), X, Y).verdict
    for words in ("keeps a count", "the learning rates after 3 updates", "PyTorch's branch at"):
        assert words in verdict


def test_a_tape_that_forgets_the_regularizers_or_the_mean():
    (first, second), theirs = mlp(), SGD(0.1)
    second.layers[0].kernel.regularizer = keras.regularizers.L2(0.01)
    groups = [{"params": [first[0].weight], "weight_decay": 0.02}]
    optimizer = optim.SGD([*groups, {"params": list(first.parameters())[1:]}], 0.1)

    def found(loss):
        def train_step(x, y):
            with tf.GradientTape() as tape:
                value = loss(keras.losses.mean_squared_error(y, second(x)))
            theirs.apply(tape.gradient(value, second.weights), second.weights)

        return check((first, nn.MSELoss(), optimizer), Step(train_step, second, theirs), X, Y)

    assert found(lambda terms: tf.reduce_mean(terms) + sum(second.losses)).agrees
    [finding] = found(tf.reduce_mean).findings
    assert finding.fix.startswith("loss = loss + sum(model.losses)")
    assert "loss-not-reduced" in codes(found(lambda terms: terms))


def test_a_schedule_that_has_no_config():
    class Halving(schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1 * 0.5 ** tf.cast(step, "float32")

    first, second = mlp()
    optimizer = optim.SGD(first.parameters(), 0.1)
    second.compile(SGD(Halving()), "mse")
    assert_agree(
        (first, nn.MSELoss(), optimizer, lr_scheduler.ExponentialLR(optimizer, 0.5)), second, X, Y
    )


def test_a_step_with_batch_norm_and_dropout():
    norm = layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
    first, second = mlp([nn.BatchNorm1d(8), nn.Dropout(0.3)], [norm, layers.Dropout(0.3)])
    ours = loop(first, optim.SGD(first.parameters(), 0.1))
    assert codes(check(ours, (second, "mse", SGD(0.1)), X, Y)) == ["running-variance"]


@pytest.mark.parametrize("in_step", [False, True])
def test_a_scheduler_is_stepped_and_put_back(in_step):
    first, second = mlp()
    optimizer = optim.SGD(first.parameters(), 0.1)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
    ours = first, nn.MSELoss(), optimizer, scheduler
    if in_step:
        ours = loop(first, optimizer, scheduler=scheduler)
    assert_agree(ours, (second, "mse", SGD(schedules.ExponentialDecay(0.1, 1, 0.5))), X, Y)
    assert codes(check(ours, (second, "mse", SGD(0.1)), X, Y)) == ["schedule"]
    assert (scheduler.last_epoch, optimizer.param_groups[0]["lr"]) == (0, 0.1)


def test_what_was_passed_is_checked_or_refused():
    first, second = mlp()
    plain, scheduled = (optim.SGD(first.parameters(), 0.1) for _ in range(2))
    scheduler, theirs = lr_scheduler.StepLR(scheduled, 30), (second, "mse", SGD(0.1))
    unstepped = Step(loop(first, scheduled).function, first, scheduled, scheduler)
    idle = first, nn.MSELoss(), optim.SGD(first.parameters(), 0.0)
    for sides, y, message in [
        (((first, nn.MSELoss()), (second, "mse")), None, "first was given with its loss.*no y"),
        ((loop(first, plain), theirs), None, "with its training function.*no y"),
        (((first, nn.MSELoss(), plain), (second, "mse")), Y, "second has none to compare"),
        (((first, nn.MSELoss(), scheduled), theirs), Y, r"\(model, loss, optimizer, scheduler\)"),
        (((first, nn.MSELoss(), plain, scheduler), theirs), Y, "made for another optimizer"),
        ((unstepped, theirs), Y, "does not step its StepLR"),
        ((Step(lambda x, y: first(x), first), theirs), Y, "computes no gradient"),
        ((Step(lambda x, y: None, plain), theirs), Y, "the model in first's Step must be"),
        ((idle, (second, "mse", SGD(0.0))), Y, "no weight has moved"),
    ]:
        with pytest.raises(CannotCompare, match=message):
            check(*sides, X, y)


def test_each_step_gets_the_next_batch_of_a_dataset():
    first, second = mlp()
    x, y, generator = normal(20, 4), normal(20, 3), torch.Generator().manual_seed(0)
    data, state = TensorDataset(torch.tensor(x), torch.tensor(y)), generator.get_state()
    sides = (first, nn.MSELoss(), optim.SGD(first.parameters(), 0.1)), (second, "mse", SGD(0.1))
    assert_agree(*sides, DataLoader(data, 8, shuffle=True, generator=generator), steps=4)
    assert torch.equal(generator.get_state(), state)
    # Only the last, short batch tells these two losses apart.
    summed = first, lambda output, y: F.mse_loss(output, y, reduction="sum") / 24, sides[0][2]
    [finding] = check(
        summed, sides[1], tf.data.Dataset.from_tensor_slices((x, y)).batch(8)
    ).findings
    assert (finding.stage, finding.step) == ("loss", 3)
    [finding] = check(summed, sides[1], DataLoader(data, 8), steps=1).findings
    assert finding.probe == "a shorter batch"
    assert_agree(summed, sides[1], DataLoader(data, 8, drop_last=True))
    with pytest.raises(CannotCompare, match="leave y out"):
        check(*sides, DataLoader(data), y)
    with pytest.raises(CannotCompare, match="sample weights, which MSELoss does not take"):
        check(*sides, DataLoader(TensorDataset(*data.tensors, torch.ones(20)), 8))


def test_images_of_other_sizes_keep_their_layout():
    first = nn.Conv2d(2, 3, 3)
    second = keras.Sequential([keras.Input((None, None, 2)), layers.Conv2D(3, 3)])
    second.set_weights([first.weight.detach().permute(2, 3, 1, 0).numpy(), first.bias.data.numpy()])
    data = [(normal(2, n, 6), normal(3, n - 2, 4)) for n in (5, 7)]
    assert_agree((first, nn.MSELoss()), (second, "mse"), DataLoader(data))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "prepare",
    [
        torch.jit.script,
        lambda model: torch.jit.trace(model, torch.tensor(X)),
        lambda model: torch.compile(model, backend="eager"),
        lambda model: torch.export.export(model, (torch.tensor(X),)),
    ],
    ids=["scripted", "traced", "compiled", "exported"],
)
def test_compiled_models(prepare):
    first, second = mlp(nn.LeakyReLU(0.2), layers.LeakyReLU(0.2))
    model, before = prepare(first), first[0].weight.detach().clone()
    ours = model, nn.MSELoss(), optim.SGD(first.parameters(), 0.1)
    assert_agree(ours, (second, "mse", SGD(0.1)), X, Y)
    assert np.array_equal(first[0].weight.detach(), before) and getattr(model, "training", True)
    second.layers[1].negative_slope = 0.3
    assert [finding.stage for finding in check(model, second, X).findings] == ["forward"]
