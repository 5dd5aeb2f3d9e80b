"""Differences in losses."""

from .convention import Convention, Way

CONVENTIONS = [
    Convention(
        "loss-reduction",
        ("squared_error", "absolute_error", "huber", "binary_cross_entropy"),
        "The loss's reduction",
        'Both "mean"s are over every element. PyTorch\'s "sum" is too, but Keras\' "sum" averages '
        "over the outputs first (sum_of_means).",
        Way('nn.MSELoss(reduction="sum")', {"reduction": "sum"}),
        Way('keras.losses.MeanSquaredError(reduction="sum")', {"reduction": "sum_of_means"}),
        x=[[1, 2, 3], [4, 5, 6]],
        target=[[0.0] * 3] * 2,
    ),
    Convention(
        "smooth-l1",
        ("huber",),
        "Huber against smooth L1",
        "PyTorch's SmoothL1Loss is the Huber loss divided by delta. Its HuberLoss is Keras' Huber.",
        Way("nn.SmoothL1Loss(beta=2.0)", {"smooth_l1": True}),
        Way("keras.losses.Huber(delta=2.0)", {"smooth_l1": False}),
        x=[[3]],
        target=[[0.0]],
        shared={"delta": 2.0},
    ),
    Convention(
        "bce-saturation",
        ("binary_cross_entropy",),
        "Probabilities near 0 or 1",
        "PyTorch floors the logarithm at -100. Keras clips the probability at 1e-07, which also "
        "stops its gradient. Logits avoid both.",
        Way("nn.BCELoss()", {"saturation": "floor"}),
        Way("keras.losses.BinaryCrossentropy()", {"saturation": "clip"}),
        x=[[1e-9]],
        target=[[1.0]],
        shared={"inputs": "probabilities"},
    ),
    Convention(
        "logits-or-probabilities",
        ("cross_entropy", "binary_cross_entropy"),
        "What the loss takes",
        "PyTorch's CrossEntropyLoss and BCEWithLogitsLoss take logits. Keras' losses take "
        "probabilities unless from_logits=True, and accept logits without a warning.",
        Way("nn.CrossEntropyLoss()", {"inputs": "logits"}),
        Way("keras.losses.CategoricalCrossentropy()", {"inputs": "probabilities"}),
        x=[[3, 1, 0.5]],
        target=[[1.0, 0.0, 0.0]],
        shared={"safeguard": "rescale_then_clip"},
    ),
    Convention(
        "probability-safeguard",
        ("cross_entropy",),
        "Cross-entropy from probabilities",
        "PyTorch takes their logarithms as given. Keras rescales them to a sum of 1 and clips them "
        "at 1e-07; its sparse loss clips first.",
        Way("lambda p, t: nn.NLLLoss()(p.log(), t.argmax(-1))", {"safeguard": "none"}),
        Way("keras.losses.CategoricalCrossentropy()", {"safeguard": "rescale_then_clip"}),
        x=[[0.2, 0.2, 0.1]],
        target=[[1.0, 0.0, 0.0]],
        shared={"inputs": "probabilities"},
    ),
    Convention(
        "unnormalized-targets",
        ("cross_entropy",),
        "Targets that do not sum to 1",
        "The losses are equal, but TensorFlow's gradient assumes a sum of 1 and is then not the "
        "derivative of its loss.",
        Way("nn.CrossEntropyLoss()", {"assume_normalized": False}),
        Way("keras.losses.CategoricalCrossentropy(from_logits=True)", {"assume_normalized": True}),
        x=[[2, 1, 0]],
        target=[[1.0, 1.0, 0.0]],
        shows="gradient",
    ),
    Convention(
        "cross-entropy-reduction",
        ("cross_entropy",),
        "The cross-entropy's reduction",
        'With class weights and class indices, PyTorch\'s "mean" divides by the sum of the weights '
        "(weighted_mean). Keras' divides by the number of samples.",
        Way("nn.CrossEntropyLoss(torch.tensor([1.0, 3.0]))", {"reduction": "weighted_mean"}),
        Way(
            "lambda t, y: keras.losses.SparseCategoricalCrossentropy(True)"
            "(t, y, tf.gather([1.0, 3.0], t))",
            {"reduction": "mean"},
        ),
        x=[[2, 1], [2, 1]],
        target=[0, 1],
        shared={"class_weights": (1.0, 3.0)},
    ),
    Convention(
        "weights-with-smoothing",
        ("cross_entropy",),
        "Class weights with label smoothing",
        "PyTorch weighs each class's part of a smoothed target. Keras weighs the whole sample by "
        "its class.",
        Way(
            "nn.CrossEntropyLoss(torch.tensor([1.0, 3.0]), label_smoothing=0.1)",
            {"weighting": "per_class"},
        ),
        Way(
            "lambda t, y: keras.losses.CategoricalCrossentropy(True, 0.1)"
            "(t, y, tf.gather([1.0, 3.0], tf.argmax(t, -1)))",
            {"weighting": "per_sample"},
        ),
        x=[[2, 1]],
        target=[[1.0, 0.0]],
        shared={"class_weights": (1.0, 3.0), "label_smoothing": 0.1},
    ),
]
