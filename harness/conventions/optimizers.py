"""Differences in optimizers. In the examples every weight starts at 1."""

from .convention import Convention, Way

ALL = ("sgd", "adam", "adamw", "rmsprop", "adagrad")

CONVENTIONS = [
    Convention(
        "learning-rate",
        ALL,
        "The learning rate",
        "The defaults differ: for SGD 0.001 in PyTorch and 0.01 in Keras, and for RMSprop and "
        "Adagrad the other way round.",
        Way("optim.SGD(params)", {"lr": 0.001}),
        Way("keras.optimizers.SGD()", {"lr": 0.01}),
        x=[[1]],
    ),
    Convention(
        "momentum-and-rate",
        ("sgd", "rmsprop"),
        "Momentum under a changing learning rate",
        "PyTorch multiplies the whole velocity by the current rate. Keras keeps each step's rate "
        "inside the velocity.",
        Way("optim.SGD(params, momentum=0.9)", {"lr_position": "outside"}),
        Way("keras.optimizers.SGD(momentum=0.9)", {"lr_position": "inside"}),
        x=[[1], [1]],
        rates=(0.1, 0.01),
        shared={"momentum": 0.9},
    ),
    Convention(
        "adam-epsilon",
        ("adam", "adamw"),
        "Adam's epsilon",
        "PyTorch adds it (default 1e-08) after the bias correction and Keras (1e-07) before, so "
        "no choice of values makes them agree on small gradients.",
        Way("optim.Adam(params, lr=0.1)", {"eps": 1e-8, "eps_position": "after_correction"}),
        Way("keras.optimizers.Adam(0.1)", {"eps": 1e-7, "eps_position": "before_correction"}),
        x=[[1e-6]],
        shared={"lr": 0.1},
    ),
    Convention(
        "weight-decay",
        ("adamw", "adam", "sgd", "rmsprop", "adagrad"),
        "The amount of weight decay",
        "AdamW's default is 0.01 in PyTorch and 0.004 in Keras.",
        Way("optim.AdamW(params, lr=1.0)", {"weight_decay": 0.01}),
        Way("keras.optimizers.AdamW(1.0)", {"weight_decay": 0.004}),
        x=[[0]],
        shared={"lr": 1.0, "eps": 1e-7, "eps_position": "before_correction"},
    ),
    Convention(
        "decay-coupling",
        ALL,
        "The kind of weight decay",
        "Except in AdamW, PyTorch adds it to the gradient (coupled). Keras always takes it "
        "straight off the weight (decoupled).",
        Way("optim.SGD(params, 0.1, 0.9, weight_decay=0.1)", {"decay": "coupled"}),
        Way("keras.optimizers.SGD(0.1, 0.9, weight_decay=0.1)", {"decay": "decoupled"}),
        x=[[0], [0]],
        shared={"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "lr_position": "inside"},
    ),
    Convention(
        "rmsprop-rho",
        ("rmsprop",),
        "RMSprop's memory",
        "PyTorch calls it alpha (default 0.99), and Keras rho (default 0.9).",
        Way("optim.RMSprop(params, lr=0.01)", {"rho": 0.99}),
        Way("keras.optimizers.RMSprop(0.01)", {"rho": 0.9}),
        x=[[100]],
    ),
    Convention(
        "root-epsilon",
        ("adagrad", "rmsprop"),
        "Epsilon and the square root",
        "PyTorch adds it after taking the root and Keras before, so no choice of values makes "
        "them agree on small gradients.",
        Way("optim.Adagrad(params, 0.1, eps=1e-8)", {"eps": 1e-8, "eps_position": "outside_root"}),
        Way(
            "keras.optimizers.Adagrad(0.1, initial_accumulator_value=0.0)",
            {"eps": 1e-7, "eps_position": "inside_root"},
        ),
        x=[[1e-4]],
        shared={"lr": 0.1},
    ),
    Convention(
        "adagrad-accumulator",
        ("adagrad",),
        "Adagrad's starting accumulator",
        "The default is 0 in PyTorch and 0.1 in Keras.",
        Way("optim.Adagrad(params, lr=0.01)", {"initial_accumulator": 0.0}),
        Way("keras.optimizers.Adagrad(0.01)", {"initial_accumulator": 0.1}),
        x=[[1]],
        shared={"eps": 1e-7, "eps_position": "inside_root"},
    ),
    Convention(
        "gradient-clipping",
        ALL,
        "Gradient clipping",
        "PyTorch's clip_grad_norm_ takes the norm of all gradients together. Keras' clipnorm "
        "clips each on its own, and its global_clipnorm all together.",
        Way("clip_grad_norm_(params, 1.0); optim.SGD(params, 1.0)", {"clip": "global_norm"}),
        Way("keras.optimizers.SGD(1.0, clipnorm=1.0)", {"clip": "norm"}),
        x=[[3, 4]],
        shared={"lr": 1.0},
    ),
    Convention(
        "clipping-offset",
        ALL,
        "The offset in norm clipping",
        "PyTorch's clip_grad_norm_ adds 1e-06 to the norm before dividing by it. Keras does not.",
        Way("clip_grad_norm_(params, 1e-4); optim.SGD(params, 1e4)", {"clip_offset": 1e-6}),
        Way("keras.optimizers.SGD(1e4, global_clipnorm=1e-4)", {"clip_offset": 0.0}),
        x=[[3e-4, 4e-4]],
        shared={"lr": 1e4, "clip": "global_norm", "clip_limit": 1e-4},
    ),
]
