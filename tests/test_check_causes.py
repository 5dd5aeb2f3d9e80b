"""Each cause: a faulty pair gives it and nothing else, and the pair that the fix gives agrees."""

import numpy as np
import pytest
from pairs import Pair, data

IMAGE, LABELS = data(4, 2, 6, 6), np.array([0, 2, 1, 2, 0, 1])
TARGET, BITS = data(6, 3, seed=1), (data(6, 3, seed=2) > 0) * 1.0
DENSE = "nn.Linear(4, 3)", "L.Dense(3)"
SQUARE = "nn.Linear(4, 4)", "L.Dense(4)"
CONV = "nn.Conv2d(2, 2, 3)", "L.Conv2D(2, 3)"
MSE = "nn.MSELoss()", "losses.MeanSquaredError()"
CE, SPARSE = "nn.CrossEntropyLoss()", "losses.SparseCategoricalCrossentropy"
UNBIASED = "gradparity.ports.tensorflow.normalization.UnbiasedBatchNorm"
KERNEL = "model.layers[0].kernel.assign({})".format
WEIGHT = "first[0].weight.detach().numpy()"


def layers(torch, keras, **how):
    return Pair((torch,), (keras,), **how)


def after_dense(torch, keras, **how):
    return layers(
        " | ".join(filter(None, [DENSE[0], torch])),
        " | ".join(filter(None, [DENSE[1], keras])),
        **how,
    )


def weights(models, mistake, **how):
    return Pair((models[0],), (models[1], "None", "None", mistake), **how)


def loss(torch, keras, y=TARGET, tails=("", ""), **how):
    models = [" | ".join(filter(None, each)) for each in zip(DENSE, tails, strict=True)]
    return Pair((models[0], torch), (models[1], keras), y=y, **how)


def optimizer(torch, keras, *after, model=DENSE, **how):
    return Pair((model[0], MSE[0], torch, *after), (model[1], MSE[1], keras), y=TARGET, **how)


FAULTS = {
    "weights-not-copied": lambda: layers(f"{SQUARE[0]} | {DENSE[0]}", f"{SQUARE[1]} | {DENSE[1]}", copy=False),
    "weights-not-transposed": lambda: weights(SQUARE, KERNEL(WEIGHT)),
    "weights-reshaped": lambda: weights(DENSE, KERNEL(f"{WEIGHT}.reshape(4, 3)")),
    "bias-not-copied": lambda: weights(DENSE, "model.layers[0].bias.assign(np.zeros(3))"),
    "kernel-transposed": lambda: weights(CONV, KERNEL(f"{WEIGHT}.T"), x=IMAGE),
    "kernel-channels-swapped": lambda: weights(CONV, KERNEL(f"{WEIGHT}.transpose(2, 3, 0, 1)"), x=IMAGE),
    "kernel-flipped": lambda: weights(CONV, KERNEL("model.layers[0].kernel.numpy()[::-1, ::-1]"), x=IMAGE),
    "float32-weights": lambda: weights(DENSE, KERNEL(f"({WEIGHT} / 3).T.astype('f4').astype('f8')").replace("model.", "first[0].weight.data /= 3; model.").replace(" / 3)", ")"), dtype="float64"),
    "arrays-swapped": lambda: weights(("nn.LayerNorm(4, 1e-3)", "L.LayerNormalization()"), "first[0].weight.data += torch.arange(4.0); model.set_weights([np.zeros(4), np.arange(4.0) + 1])"),
    "non-finite-weights": lambda: weights(DENSE, KERNEL("np.full((4, 3), np.nan)")),
    "statistics-not-copied": lambda: weights(("nn.BatchNorm1d(4)", f"{UNBIASED}(momentum=0.9, epsilon=1e-5)"), "first[0].running_mean += 1"),
    "flatten-order": lambda: weights(
        ("nn.Flatten() | nn.Linear(72, 3)", "L.Flatten() | L.Dense(3)"),
        "model.layers[1].kernel.assign(first[1].weight.detach().numpy().T)",
        x=IMAGE,
    ),
    "flatten-order/of the output": lambda: layers(f"{CONV[0]} | nn.Flatten()", f"{CONV[1]} | L.Flatten()", x=IMAGE),
    "different-size": lambda: layers(DENSE[0], "L.Dense(5)"),
    "bias-on-one-side": lambda: layers(DENSE[0], "L.Dense(3, use_bias=False)"),
    "bias-on-one-side/second": lambda: layers("nn.Linear(4, 3, bias=False)", DENSE[1]),
    "scale-on-one-side": lambda: layers("nn.LayerNorm(4)", "L.LayerNormalization(epsilon=1e-5, scale=False)"),
    "layer-on-one-side": lambda: after_dense("nn.ReLU()", ""),
    "layer-on-one-side/second": lambda: after_dense("", "L.Dropout(0.5)"),
    "layer-order": lambda: after_dense("nn.LayerNorm(3, 1e-3) | nn.ReLU()", "L.ReLU() | L.LayerNormalization()"),
    "layer-order/second": lambda: after_dense("nn.Tanh() | nn.LayerNorm(3, 1e-3)", "L.LayerNormalization() | L.Activation('tanh')"),
    "gradient-cut": lambda: layers(f"{SQUARE[0]} | {DENSE[0]}", f"{SQUARE[1]} | L.Lambda(tf.stop_gradient) | {DENSE[1]}"),
    "gradient-cut/in PyTorch": lambda: after_dense("nn.Tanh() | Apply(torch.detach)", "L.Activation('tanh')"),
    "different-layer": lambda: after_dense("nn.ReLU()", "L.Activation('tanh')"),
    "different-layer/pool": lambda: layers(f"{CONV[0]} | nn.MaxPool2d(2)", f"{CONV[1]} | L.AveragePooling2D(2)", x=IMAGE),
    "frozen": lambda: Pair((DENSE[0], "None", "None", "model.requires_grad_(False)"), (DENSE[1],)),
    "frozen/keras": lambda: layers(DENSE[0], "L.Dense(3, trainable=False)"),
    "frozen/batch norm": lambda: layers("nn.BatchNorm1d(4)", f"{UNBIASED}(momentum=0.9, epsilon=1e-5, trainable=False)"),
    "not-in-optimizer": lambda: optimizer("optim.SGD([model[0].weight], 0.1)", "K.SGD(0.1)"),
    "relu-at-zero": lambda: layers("nn.ReLU()", "L.Lambda(lambda x: tf.maximum(x, 0))", x=data(6, 4).round()),
    "leaky-slope": lambda: after_dense("nn.LeakyReLU()", "L.LeakyReLU()"),
    "leaky-slope/function": lambda: after_dense("nn.LeakyReLU()", "L.Activation('leaky_relu')"),
    "selu-at-zero": lambda: layers("nn.SELU()", "L.Activation('selu')", x=data(6, 4).round()),
    "float32-hard-sigmoid": lambda: after_dense("nn.Hardsigmoid()", "L.Activation('hard_sigmoid')", dtype="float64"),
    "alpha": lambda: after_dense("nn.ELU(0.5)", "L.ELU()"),
    "gelu-form": lambda: after_dense("nn.GELU()", "L.Lambda(keras.ops.gelu)"),
    "softplus-threshold": lambda: layers(f"nn.Softplus() | {DENSE[0]}", f"L.Activation('softplus') | {DENSE[1]}", x=data(6, 4) + 21, dtype="float64"),
    "softmax-axis": lambda: layers("nn.Softmax()", "L.Softmax()", x=data(2, 3, 4)),
    "softmax-twice": lambda: after_dense("nn.Softmax(-1)", "L.Softmax() | L.Softmax()"),
    "channel-dropout": lambda: layers("nn.Dropout2d(0.5)", "L.Dropout(0.5)", x=IMAGE),
    "channel-dropout/second": lambda: layers("nn.Dropout(0.5)", "L.SpatialDropout2D(0.5)", x=IMAGE),
    "root-epsilon/in PyTorch": lambda: Pair((DENSE[0], MSE[0], "gradparity.ports.pytorch.optimizers.InsideRMSprop(params, alpha=0.9, eps=1e-7, eps_inside=True)"), (DENSE[1], MSE[1], "gradparity.ports.tensorflow.optimizers.OutsideRMSprop(eps_outside=True, learning_rate=0.01)"), y=TARGET, x=data(6, 4) * 1e-3),
    "rate": lambda: after_dense("nn.Dropout(0.2)", "L.Dropout(0.5)"),
    "scale": lambda: layers("Apply(lambda x: x / 255)", "L.Rescaling(1 / 256)"),
    "conv-padding": lambda: layers("nn.Conv2d(2, 2, 3, 2, 1)", "L.Conv2D(2, 3, 2, 'same')", x=IMAGE),
    "conv-padding/valid": lambda: layers("nn.Conv2d(2, 2, 3, padding=1) | nn.AdaptiveAvgPool2d(1) | nn.Flatten()", f"{CONV[1]} | L.GlobalAveragePooling2D()", x=IMAGE),
    "stride": lambda: layers("nn.Conv2d(2, 2, 3, 2)", CONV[1], x=IMAGE),
    "dilation": lambda: layers("nn.Conv2d(2, 2, 3, dilation=2)", CONV[1], x=IMAGE),
    "pool-padding": lambda: layers("nn.MaxPool2d(3, 2, 1)", "L.MaxPooling2D(3, 2, 'same')", x=IMAGE),
    "average-counts-padding": lambda: layers("nn.AvgPool2d(3, 1, 1)", "L.AveragePooling2D(3, 1, 'same')", x=IMAGE),
    "global-max-ties": lambda: layers("nn.AdaptiveMaxPool2d(1) | nn.Flatten()", "L.GlobalMaxPooling2D()", x=IMAGE.round()),
    "batch-norm-epsilon": lambda: layers("nn.BatchNorm1d(4)", f"{UNBIASED}(momentum=0.9)"),
    "batch-norm-momentum": lambda: layers("nn.BatchNorm1d(4)", f"{UNBIASED}(epsilon=1e-5)"),
    "running-variance": lambda: layers("nn.BatchNorm2d(2)", "L.BatchNormalization(momentum=0.9, epsilon=1e-5)", x=IMAGE),
    "frozen-batch-norm": lambda: Pair(("nn.BatchNorm1d(4)", "None", "None", "model.requires_grad_(False)"), ("L.BatchNormalization(epsilon=1e-5, trainable=False)",)),
    "layer-norm-epsilon": lambda: layers("nn.LayerNorm(4)", "L.LayerNormalization()"),
    "different-loss": lambda: loss("nn.L1Loss()", MSE[1]),
    "loss-reduction": lambda: loss("nn.MSELoss(reduction='sum')", "losses.MeanSquaredError('sum')"),
    "loss-reduction/mean for sum": lambda: loss(MSE[0], "losses.MeanSquaredError('sum')"),
    "loss-not-reduced": lambda: loss(MSE[0], "losses.mean_squared_error"),
    "constant-factor": lambda: loss("lambda p, t: ((p - t) ** 2).mean() / 2", MSE[1]),
    "broadcast": lambda: Pair(("nn.Linear(4, 1)", MSE[0]), ("L.Dense(1)", MSE[1]), y=data(6)),
    "delta": lambda: loss("nn.HuberLoss(delta=0.5)", "losses.Huber()"),
    "smooth-l1": lambda: loss("nn.SmoothL1Loss(beta=2.0)", "losses.Huber(2.0)"),
    "label-smoothing": lambda: loss("nn.CrossEntropyLoss(label_smoothing=0.1)", "losses.CategoricalCrossentropy(True)", np.eye(3)[LABELS]),
    "class-weights": lambda: loss("nn.BCEWithLogitsLoss(pos_weight=torch.tensor(2.0))", "losses.BinaryCrossentropy(True)", BITS),
    "cross-entropy-reduction": lambda: loss("nn.CrossEntropyLoss(torch.tensor([1.0, 3, 1]))", f"lambda t, y: {SPARSE}(True)(t, y, tf.gather([1.0, 3, 1], t))", LABELS),
    "unnormalized-targets": lambda: loss(CE, "losses.CategoricalCrossentropy(True)", BITS),
    "softmax-twice/in the loss": lambda: loss(CE, f"{SPARSE}()", LABELS, ("nn.Softmax(1)", "L.Softmax()")),
    "sigmoid-twice": lambda: loss("nn.BCEWithLogitsLoss()", "losses.BinaryCrossentropy()", BITS, ("nn.Sigmoid()", "L.Activation('sigmoid')")),
    "logits-as-probabilities": lambda: loss(CE, f"{SPARSE}()", LABELS),
    "missing-log": lambda: loss("nn.NLLLoss()", f"{SPARSE}()", LABELS, ("nn.Softmax(1)", "L.Softmax()")),
    "wrong-activation": lambda: loss("nn.BCELoss()", "losses.BinaryCrossentropy()", BITS, ("nn.Sigmoid()", "L.Softmax()")),
    "softmax-axis/before the loss": lambda: loss("nn.NLLLoss()", f"{SPARSE}(True)", LABELS, ("nn.LogSoftmax(0)", "")),
    "bce-saturation": lambda: loss("nn.BCELoss()", "losses.BinaryCrossentropy()", BITS, ("nn.Sigmoid()", "L.Activation('sigmoid')"), x=data(6, 4) * 40),
    "cached-logits-lost": lambda: loss(CE, f"lambda t, y: {SPARSE}()(t, y * 1.0)", LABELS, ("", "L.Softmax()"), x=data(6, 4) * 40),
    "different-optimizer": lambda: optimizer("optim.SGD(params, 0.01)", "K.Adam(0.01)"),
    "learning-rate": lambda: optimizer("optim.SGD(params)", "K.SGD()"),
    "momentum": lambda: optimizer("optim.SGD(params, 0.1, 0.9)", "K.SGD(0.1)"),
    "nesterov": lambda: optimizer("optim.SGD(params, 0.1, 0.9, nesterov=True)", "K.SGD(0.1, 0.9)"),
    "adam-epsilon": lambda: optimizer("optim.Adam(params)", "K.Adam()", x=data(6, 4) * 1e-3),
    "beta1": lambda: optimizer("optim.Adam(params, 0.1, (0.5, 0.999), 1e-20)", "K.Adam(0.1, epsilon=1e-20)"),
    "amsgrad": lambda: optimizer("optim.Adam(params, 0.3, (0.9, 0.5), 1e-20, amsgrad=True)", "K.Adam(0.3, beta_2=0.5, epsilon=1e-20)"),
    "weight-decay": lambda: optimizer("optim.AdamW(params, 0.1, eps=1e-20)", "K.AdamW(0.1, epsilon=1e-20)"),
    "decay-coupling": lambda: optimizer("optim.Adam(params, eps=1e-20, weight_decay=0.1)", "K.Adam(epsilon=1e-20, weight_decay=0.1)"),
    "decay-coupling/sgd": lambda: optimizer("optim.SGD(params, 0.1, 0.9, weight_decay=0.1)", "K.SGD(0.1, 0.9, weight_decay=0.1)"),
    "l2-penalty": lambda: optimizer("optim.SGD(params, 0.1, weight_decay=0.1)", "K.SGD(0.1)", model=(DENSE[0], "L.Dense(3, kernel_regularizer=keras.regularizers.L2(0.1), bias_regularizer=keras.regularizers.L2(0.1))")),
    "rmsprop-rho": lambda: optimizer("optim.RMSprop(params, eps=1e-20)", "K.RMSprop(0.01, epsilon=1e-20)"),
    "root-epsilon": lambda: optimizer("optim.RMSprop(params, 0.01, 0.9)", "K.RMSprop(0.01)", x=data(6, 4) * 1e-3),
    "adagrad-accumulator": lambda: optimizer("optim.Adagrad(params, eps=1e-20)", "K.Adagrad(0.01, epsilon=1e-20)"),
    "gradient-clipping": lambda: optimizer("optim.SGD(params, 0.1)", "K.SGD(0.1, clipnorm=0.1)"),
    "gradient-clipping/hook": lambda: optimizer("optim.SGD(params, 0.1)", "K.SGD(0.1, clipnorm=0.1)", "optimizer.register_step_pre_hook(lambda *_: nn.utils.clip_grad_value_(model.parameters(), 0.1))"),
    "clipping-offset": lambda: optimizer("optim.SGD(params, 0.125)", "K.SGD(0.125, global_clipnorm=0.125)", "optimizer.register_step_pre_hook(lambda *_: (nn.utils.clip_grad_norm_(model.parameters(), 0.125), None)[1])", dtype="float64"),
    "optimizer-state": lambda: optimizer("optim.SGD(params, 0.1, 0.9)", "K.SGD(0.1, 0.9)", "optimizer.state[model[0].bias]['momentum_buffer'] = torch.ones(3)"),
    "float32-constant": lambda: optimizer("optim.SGD(params, 0.1, 0.9)", "K.SGD(0.1, 0.9)", dtype="float64"),
    "float32-constant/leaky": lambda: after_dense("nn.LeakyReLU(0.3)", "L.LeakyReLU()", dtype="float64"),
    "float32-betas": lambda: optimizer("optim.Adam(params, eps=1e-30)", "K.Adam(epsilon=1e-30)", dtype="float64"),
    "float32-gelu": lambda: after_dense("nn.GELU()", "L.Activation('gelu')", dtype="float64"),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_the_cause_is_named_and_its_fix_mends_it(name):
    pair = FAULTS[name]()
    report = pair.check()
    assert [finding.code for finding in report.findings] == [name.partition("/")[0]], report
    pair.paste(report.findings[0])
    mended = pair.check()
    assert mended.agrees, f"after {report.findings[0].fix}\n{mended}"


def test_independent_faults_are_separate_findings_in_the_order_of_computing():
    pair = Pair(
        (f"{SQUARE[0]} | nn.LeakyReLU() | nn.LayerNorm(4) | {DENSE[0]}", MSE[0], "optim.SGD(params)"),
        (f"{SQUARE[1]} | L.LeakyReLU() | L.LayerNormalization() | {DENSE[1]}", "losses.MeanSquaredError('sum')", "K.SGD()"),
        y=TARGET,
    )  # fmt: skip
    findings = pair.check().findings
    codes = ["leaky-slope", "layer-norm-epsilon", "loss-reduction", "learning-rate"]
    assert [finding.code for finding in findings] == codes
    assert [finding.stage for finding in findings] == ["forward", "forward", "loss", "update"]
    assert findings[0].where == "1 (LeakyReLU) / layer1 (LeakyReLU)"
    assert findings[0].values["Keras"] == pytest.approx(30 * findings[0].values["PyTorch"])
    for finding in findings:
        pair.paste(finding)
    assert pair.check().agrees


def grouped(kind, bias, rest):
    return f"optim.{kind}([dict(params=[model[0].weight, *model[1:].parameters()]), dict(params=[model[0].bias], {bias})], {rest})"


ADAMW = "0.1, eps=1e-20, weight_decay=0.1", "K.AdamW({}, 0.1, epsilon=1e-20)".format
SPARE = "optimizer.exclude_from_weight_decay(var_names=['bias'])"
TWO_LAYERS = [f"{square} | {dense}" for square, dense in zip(SQUARE, DENSE, strict=True)]
L2 = "L.Dense(3, kernel_regularizer=keras.regularizers.L2(0.1), bias_regularizer=keras.regularizers.L2(0.1))"


def per_parameter(torch, keras, *after, model=DENSE, **how):
    return Pair((model[0], MSE[0], torch), (model[1], MSE[1], keras, *after), y=TARGET, **how)


@pytest.mark.parametrize(
    ("make", "codes", "side", "shown"),
    [
        (lambda: per_parameter(grouped("AdamW", "weight_decay=0", ADAMW[0]), ADAMW[1](0.1)), ["weight-decay"], "Keras", "var_names=['bias']"),
        (lambda: per_parameter(grouped("AdamW", "weight_decay=0", ADAMW[0]), ADAMW[1](0.1), model=TWO_LAYERS), ["weight-decay"], "Keras", "var_list=[model.get_layer('layer0').bias]"),
        (lambda: per_parameter(grouped("AdamW", "weight_decay=0", ADAMW[0]), ADAMW[1](0.2), SPARE), ["learning-rate"], "Keras", "var_names=['bias']"),
        (lambda: per_parameter(f"optim.AdamW(params, {ADAMW[0]})", ADAMW[1](0.1), SPARE), ["weight-decay"], "Keras", "weight_decay=0.1"),
        (lambda: per_parameter(grouped("SGD", "weight_decay=0", "0.1, weight_decay=0.1"), "K.SGD(0.1, weight_decay=0.1)"), ["weight-decay"], "Keras", "var_names=['bias']"),
        (lambda: per_parameter(grouped("SGD", "lr=0.5", "0.1"), "K.SGD(0.1)"), ["learning-rate"], "PyTorch", "model.parameters(), lr=0.1"),
        (lambda: per_parameter(grouped("SGD", "lr=0.5", "0.1"), "K.SGD(0.2)"), ["learning-rate"], "PyTorch", "model.parameters(), lr=0.2"),
        (lambda: per_parameter(grouped("AdamW", "lr=0.5", ADAMW[0]), ADAMW[1](0.1), SPARE), ["learning-rate", "weight-decay"], "PyTorch", "{'params': [model[0].bias], 'weight_decay': 0.0}"),
        (lambda: per_parameter("optim.SGD(params, 0.1, weight_decay=0.1)", "K.SGD(0.2)", model=(DENSE[0], L2)), ["learning-rate", "l2-penalty"], "Keras", "SGD(learning_rate=0.1)"),
    ],
)  # fmt: skip
def test_a_fix_holds_for_every_parameter(make, codes, side, shown):
    pair = make()
    findings = pair.check().findings
    assert [(f.code, f.side) for f in findings] == [(code, side) for code in codes]
    assert shown in findings[0].fix
    for finding in findings:
        pair.paste(finding)
    assert pair.check().agrees


def test_a_kernel_regularizer_against_a_decay_of_biases_too():
    dense = DENSE[0], "L.Dense(3, kernel_regularizer=keras.regularizers.L2(0.05))"
    pair = per_parameter("optim.SGD(params, 0.1, 0.9, weight_decay=0.1)", "K.SGD(0.1, 0.9)", model=dense)  # fmt: skip
    [finding] = pair.check().findings
    assert finding.fix == "keras.regularizers.L2(0.05)  # as the regularizer of layer0/bias"
    pair.paste(finding)
    assert pair.check().agrees


def test_a_setting_of_some_parameters_says_which():
    [finding] = per_parameter(grouped("SGD", "lr=0.5", "0.1"), "K.SGD(0.1)").check().findings
    assert finding.cause.endswith("That is for 0.bias only.")


def test_biases_spared_from_decay_agree_with_no_note_though_they_start_at_zero():
    zero = "first[0].bias.data.zero_(); model.layers[0].bias.assign(np.zeros(3))"
    torch = grouped("AdamW", "weight_decay=0", ADAMW[0])
    report = per_parameter(torch, ADAMW[1](0.1), SPARE, zero).check()
    assert report.agrees and not report.notes, report


def test_momentum_parts_when_the_rate_changes():
    schedule = "optimizer.register_step_post_hook(lambda o, *_: o.param_groups[0].update(lr=o.param_groups[0]['lr'] / 2))"
    keras = "K.SGD(K.schedules.ExponentialDecay(0.5, 1, 0.5), 0.9)"
    report = optimizer("optim.SGD(params, 0.5, 0.9)", keras, schedule).check()
    assert [finding.code for finding in report.findings] == ["momentum-and-rate"]
    mended = "gradparity.ports.tensorflow.optimizers.LrOutsideSGD"
    assert mended in report.findings[0].fix and "ExponentialDecay(" in report.findings[0].fix
    assert optimizer(
        "optim.SGD(params, 0.5, 0.9)", keras.replace("K.SGD", mended), schedule
    ).check()
