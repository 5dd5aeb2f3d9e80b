"""Optimizers and schedules: settings that no step reaches, and fixes that work as printed."""

import copy
import pickle
import subprocess
import sys

import keras
import numpy as np
import pytest
import torch
from keras import optimizers as K
from keras.optimizers import schedules as KS
from small_models import ROWS, TARGET
from torch import nn, optim
from torch.optim import lr_scheduler as TS

import gradparity
from gradparity import Step, check, copy_weights
from gradparity.ports.pytorch import optimizers as torch_ours
from gradparity.ports.tensorflow import optimizers as keras_ours
from gradparity.ports.tensorflow.build import precision

NO_EPS = 1e-20


class Pair:
    """One dense layer on each side. Each side's names are those that a printed fix uses."""

    def __init__(self, for_torch, for_keras, scheduler=None, keras_first=False, **dense):
        rng, ours = np.random.default_rng(0), nn.Linear(4, 3)
        theirs = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, name="dense", **dense)])
        theirs.set_weights([rng.normal(size=(4, 3)), rng.normal(size=3)])
        kernel, bias = map(torch.tensor, theirs.get_weights())
        ours.load_state_dict({"weight": kernel.T, "bias": bias})
        shared = {"torch": torch, "nn": nn, "keras": keras, "gradparity": gradparity}
        self.torch = shared | {"model": ours, "optimizer": for_torch(ours.parameters())}
        self.torch["scheduler"] = scheduler and scheduler(self.torch["optimizer"])
        self.keras = shared | {"model": theirs, "optimizer": for_keras}
        self.keras_first, self.loop = keras_first, None

    def check(self, steps=2, **options):
        model, optimizer, scheduler = (self.torch[k] for k in ("model", "optimizer", "scheduler"))
        state = [optimizer]
        if scheduler and scheduler.optimizer is optimizer:
            state.append(scheduler)
        ours = (model, nn.MSELoss(), *state)
        if self.loop:
            ours = Step(self.loop(model, *state), model, *state)
        sides = [ours, (self.keras["model"], "mse", self.keras["optimizer"])]
        return check(*sides[:: -1 if self.keras_first else 1], ROWS, TARGET, steps, **options)

    def paste(self, fix, side):
        exec(fix, self.keras if side == "Keras" else self.torch)

    def mend(self, codes, steps=2):
        """These are the findings, and their fixes, all for the second side, bring agreement."""
        report = self.check(steps)
        assert [finding.code for finding in report.findings] == codes, report
        for finding in report.findings:
            assert finding.side == ("PyTorch" if self.keras_first else "Keras")
            assert finding.effect
            self.paste(finding.fix, finding.side)
        assert (mended := self.check(steps)).agrees, f"{report}\n{mended}"
        return report.findings


def sgd(rate=0.1, **options):
    return lambda weights: optim.SGD(weights, rate, **options)


def adam(kind=optim.Adam, rate=0.01, eps=NO_EPS, **options):
    return lambda weights: kind(weights, rate, eps=eps, **options)


def codes(report):
    return [finding.code for finding in report.findings]


UNREACHED = {
    "weight-decay": lambda: Pair(adam(optim.AdamW, 1e-7), K.AdamW(1e-7, 0.00999, epsilon=NO_EPS)),
    "gradient-clipping": lambda: Pair(sgd(), K.SGD(0.1, global_clipnorm=500.0)),
    "gradient-clipping/in PyTorch": lambda: Pair(sgd(), K.SGD(0.1, clipnorm=500.0), keras_first=True),
    "beta1": lambda: Pair(adam(betas=(0.8, 0.999)), K.Adam(0.01, epsilon=NO_EPS)),
    "amsgrad": lambda: Pair(adam(amsgrad=True), K.Adam(0.01, epsilon=NO_EPS)),
    "momentum": lambda: Pair(sgd(momentum=0.9), K.SGD(0.1, 0.8)),
    "adam-epsilon": lambda: Pair(adam(eps=1e-12), K.Adam(0.01, epsilon=1e-11)),
    "schedule": lambda: Pair(sgd(), K.SGD(KS.CosineDecay(0.1, 100_000))),
    "momentum-and-rate": lambda: Pair(sgd(momentum=0.9), K.SGD(KS.ExponentialDecay(0.1, 30, 0.1, True), 0.9), lambda o: TS.StepLR(o, 30)),
}  # fmt: skip


@pytest.mark.parametrize("name", UNREACHED)
def test_a_setting_counts_although_no_step_shows_it(name):
    [finding] = UNREACHED[name]().mend([name.partition("/")[0]], steps=1)
    assert (finding.probe, finding.values, finding.step) == ("the settings", {}, None)
    assert ("gradparity" in finding.fix) == (name == "momentum-and-rate")


def test_ways_of_writing_the_same_thing_agree():
    tiny = keras.regularizers.L2(5e-10)
    penalized = {"kernel_regularizer": tiny, "bias_regularizer": tiny}
    for pair in (
        Pair(sgd(momentum=0.9, weight_decay=1e-9), K.SGD(0.1, 0.9), **penalized),
        Pair(lambda w: optim.Adagrad(w, 0.1, 0, 0, 0.1 + 1e-3, 0), K.Adagrad(0.1, epsilon=1e-3)),
    ):
        assert (report := pair.check()).agrees, report


def warm_cosine(optimizer):
    parts = [TS.LinearLR(optimizer, 0.01, total_iters=500), TS.CosineAnnealingLR(optimizer, 10**6)]
    return TS.SequentialLR(optimizer, parts, [500])


SCHEDULERS = {
    "ExponentialDecay": lambda o: TS.ExponentialLR(o, 0.999),
    "PiecewiseConstantDecay": lambda o: TS.MultiStepLR(o, [30_000, 60_000]),
    "CosineDecay": warm_cosine,
    "CosineDecayRestarts": lambda o: TS.CosineAnnealingWarmRestarts(o, 100, 2, 1e-3),
    "PolynomialDecay": lambda o: TS.PolynomialLR(o, 5000, 2.0),
}
SCHEDULES = {
    "StepLR": lambda: KS.ExponentialDecay(0.1, 1000, 0.5, True),
    "ConstantLR": lambda: KS.PiecewiseConstantDecay([100, 200], [0.1, 0.05, 0.001]),
    "CosineAnnealingLR": lambda: KS.CosineDecay(0.0, 900, warmup_target=0.1, warmup_steps=100),
    "LinearLR": lambda: KS.PolynomialDecay(0.1, 5000, 0.01),
}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_gets_the_matching_keras_schedule(name):
    [finding] = Pair(sgd(), K.SGD(0.1), SCHEDULERS[name]).mend(["schedule"])
    assert f"schedules.{name}(" in finding.fix


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_keras_schedule_gets_the_matching_scheduler(name):
    [finding] = Pair(sgd(), K.SGD(SCHEDULES[name]()), keras_first=True).mend(["schedule"])
    assert f"lr_scheduler.{name}(" in finding.fix


def test_a_lambda_is_followed_as_far_as_its_own_numbers():
    def late(optimizer, step=70_000):
        return TS.LambdaLR(optimizer, lambda t: 1 if t < step else 0.1)

    [finding] = Pair(sgd(), K.SGD(0.1), late).check(1).findings
    assert "at step 70,001 they are 0.01 in PyTorch and 0.1 in Keras" in finding.cause
    assert finding.fix.startswith("no stock schedule")
    assert (
        Pair(sgd(), K.SGD(KS.PiecewiseConstantDecay([69_999], [0.1, 0.01])), late).check(1).agrees
    )


def test_stock_fixes_come_first_and_keep_the_other_settings():
    theirs = K.AdamW(KS.CosineDecay(0.02, 50), 0.1, beta_1=0.8, epsilon=1e-3, name="mine")
    theirs.exclude_from_weight_decay(var_names=["bias"])

    def ours(weights):
        groups = [{"params": [next(weights)]}, {"params": [next(weights)], "weight_decay": 0}]
        return optim.AdamW(groups, 0.01, (0.8, 0.999), 1e-3, 0.1)

    pair = Pair(ours, theirs, lambda o: TS.CosineAnnealingLR(o, 50))
    rate, epsilon = pair.mend(["learning-rate", "adam-epsilon"])
    assert "gradparity" not in rate.fix + epsilon.stock_fix and not rate.stock_fix
    assert "LateEpsAdam" in epsilon.fix and pair.keras["optimizer"].name == "mine"
    pair.paste(epsilon.stock_fix, "Keras")
    [left] = pair.check().findings
    assert left.effect.split()[-4] in epsilon.stock_error


def test_a_pytorch_replacement_keeps_its_scheduler_and_gains_what_it_lacks():
    theirs = K.SGD(KS.CosineDecay(0.1, 50), 0.9, weight_decay=0.1, clipvalue=0.2)
    ours = sgd(momentum=0.9, weight_decay=0.1, foreach=True)
    pair = Pair(ours, theirs, lambda o: TS.CosineAnnealingLR(o, 50), keras_first=True)
    pair.mend(["gradient-clipping", "momentum-and-rate", "decay-coupling"])
    assert pair.torch["optimizer"].defaults["foreach"]


def test_what_is_allowed_hides_nothing_else():
    def left(theirs, **options):
        report = Pair(adam(eps=1e-8), theirs, **options).check(allow=["adam-epsilon"])
        return [code for code in codes(report) if code != "adam-epsilon"]

    class Drifting(K.Adam):
        def update_step(self, g, w, rate):
            super().update_step(g, w, rate)
            w.assign_add(1e-6 + 0 * g)

    assert left(K.Adam(0.01)) == []
    wrong = K.Adam(KS.CosineDecay(0.01, 10**6), beta_2=0.99, weight_decay=1e-6)
    assert left(wrong) == ["schedule", "beta2", "weight-decay"]
    assert left(Drifting(0.01)) == ["unknown"]
    assert left(K.Adam(0.01), kernel_constraint=keras.constraints.MaxNorm(0.5)) == ["constraint"]


def loop(clears=True, before_step=lambda model: None, every=1):
    def make(model, optimizer):
        def train(x, y):
            (nn.MSELoss()(model(x), y) / every).backward()
            model.batches = getattr(model, "batches", 0) + 1
            if model.batches % every == 0:
                before_step(model)
                optimizer.step()
                if clears:
                    optimizer.zero_grad()

        return train

    return make


def looping(train, *arguments, **options):
    pair = Pair(*arguments, **options)
    pair.loop = train
    return pair


def test_a_forgotten_zero_grad_is_named():
    [finding] = looping(loop(clears=False), sgd(), K.SGD(0.1)).check(3).findings
    assert (finding.code, finding.side, finding.step) == ("stale-gradients", "PyTorch", 2)


def test_clipping_in_the_loop():
    clipping = loop(before_step=lambda model: nn.utils.clip_grad_value_(model.parameters(), 0.2))
    [finding] = looping(clipping, sgd(), K.SGD(0.1)).mend(["gradient-clipping"])
    assert "clipvalue=0.2" in finding.fix
    pair = looping(loop(), sgd(), K.SGD(0.1, clipvalue=0.2), keras_first=True)
    [finding] = pair.check().findings
    assert finding.fix.endswith("# in the loop, before optimizer.step()")
    pair.loop = loop(before_step=lambda _: pair.paste(finding.fix, "PyTorch"))
    assert pair.check().agrees


def test_the_offset_in_clipping_is_a_finding_of_its_own():
    clipping = loop(before_step=lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.1))
    pair = looping(clipping, sgd(), K.SGD(0.1, clipnorm=0.1))
    pair.torch["model"].double()
    with precision("float64"):
        pair.keras["model"] = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
        pair.keras["optimizer"] = K.SGD(0.1, clipnorm=0.1)
        copy_weights(pair.torch["model"], pair.keras["model"])
        pair.keras["np"] = np
        kind, offset = pair.mend(["gradient-clipping", "clipping-offset"])
    assert "gradparity" not in kind.fix and "clip_offset=1e-06" in offset.fix


def test_clipping_in_the_loop_that_only_a_probe_reaches():
    clipping = loop(before_step=lambda model: nn.utils.clip_grad_norm_(model.parameters(), 50.0))
    [finding] = looping(clipping, sgd(), K.SGD(0.1)).mend(["gradient-clipping"])
    assert finding.probe and "global_clipnorm=50.0" in finding.fix


def test_a_decay_by_hand_is_a_decay():
    def decay(model):
        for weight in model.parameters():
            weight.data.mul_(1 - 0.1 * 0.05)

    theirs = K.SGD(0.1, 0.9, weight_decay=0.01)
    [finding] = looping(loop(before_step=decay), sgd(momentum=0.9), theirs).mend(["weight-decay"])
    assert "weight_decay=0.05" in finding.fix


def test_gradient_accumulation():
    def side(every, rate):
        model = copy.deepcopy(start)
        optimizer = optim.SGD(model.parameters(), rate, 0.9)
        return Step(loop(every=every)(model, optimizer), model, optimizer)

    start = nn.Linear(4, 3)
    assert codes(check(side(2, 0.1), side(2, 0.2), ROWS, TARGET)) == ["learning-rate"]
    [finding] = check(side(2, 0.1), side(3, 0.1), ROWS, TARGET, 6).findings
    assert finding.code == "accumulation" and "every 3 batches" in finding.cause


def test_keras_accumulation_is_kept_or_mended():
    theirs = K.SGD(0.2, 0.9, gradient_accumulation_steps=2)
    looping(loop(every=2), sgd(momentum=0.9), theirs).mend(["learning-rate"])
    looping(loop(every=2), sgd(), K.SGD(0.1)).mend(["accumulation"])


def test_a_kind_that_the_port_lacks():
    pair = Pair(optim.RAdam, K.Adam(epsilon=1e-8))
    [finding] = pair.check().findings
    assert (finding.code, finding.side) == ("different-optimizer", "PyTorch")
    pair.paste(finding.fix, finding.side)
    assert pair.check().agrees


def test_optimizers_with_no_reference_piece():
    Pair(optim.Adadelta, K.Adadelta()).mend(["learning-rate", "rho", "eps"])
    ours = adam(optim.NAdam, eps=1e-7)
    [finding] = Pair(ours, K.Nadam(0.01), keras_first=True).mend(["momentum-decay"])
    assert "momentum_decay=1.0" in finding.fix


def test_an_optimizer_of_ones_own_shows_both_sides_operations():
    class Sign(optim.Optimizer):
        def __init__(self, weights):
            super().__init__(weights, {"lr": 0.1})

        @torch.no_grad()
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight -= 0.1 * weight.grad.sign()

    [finding] = Pair(Sign, K.SGD(0.1)).check().findings
    assert finding.code == "unknown" and "sign" in finding.operations["PyTorch"]
    assert any("0.1" in line for line in finding.operations["Keras"])


LOAD = """
import pickle, sys, keras, numpy as np, torch
import gradparity.ports.tensorflow
model = keras.saving.load_model(sys.argv[1] + "/model.keras")
(x, y), weight, optimizer = pickle.loads(open(sys.argv[1] + "/rest", "rb").read())
model.train_on_batch(x, y)
weight.grad = torch.ones(3)
optimizer.step()
np.savez(sys.argv[1] + "/after", model.get_weights()[0], weight.detach())
"""


def test_our_optimizers_go_on_in_a_new_process(tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    late = keras_ours.LateEpsAdam(0.1, epsilon=0.1, coupled_decay=0.5, clipnorm=0.1, clip_offset=1)
    model.compile(late, "mse")
    weight = nn.Parameter(torch.ones(3))
    options = {"eps": 0.5, "eps_inside": True, "clip": "value", "clip_limit": 0.5}
    optimizer = torch_ours.InsideRMSprop([weight], decoupled_decay=0.5, **options)
    optimizer.load_state_dict(optimizer.state_dict())
    for saves in (True, False):
        model.train_on_batch(ROWS, TARGET)
        weight.grad = torch.ones(3)
        optimizer.step()
        if saves:
            model.save(tmp_path / "model.keras")
            (tmp_path / "rest").write_bytes(pickle.dumps([(ROWS, TARGET), weight, optimizer]))
    subprocess.run([sys.executable, "-c", LOAD, tmp_path], check=True)
    with np.load(tmp_path / "after.npz") as after:
        np.testing.assert_allclose(after["arr_0"], model.get_weights()[0], rtol=1e-6)
        np.testing.assert_array_equal(after["arr_1"], weight.detach())
