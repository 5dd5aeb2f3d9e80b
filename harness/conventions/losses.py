"""Differences in losses."""

import numpy as np

from .convention import Convention, Way

CONVENTIONS = [
    Convention(
        "loss-reduction",
        ("squared_error", "absolute_error", "huber", "binary_cross_entropy", "binary_focal"),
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
    Convention(
        "kl-reduction",
        ("kl_divergence",),
        "The KL divergence's reduction",
        'Keras sums over the classes, as the textbook does. PyTorch\'s default "mean" divides that '
        'by their number, and its "batchmean" does not.',
        Way("nn.KLDivLoss()", {"reduction": "mean"}),
        Way("lambda t, y: keras.losses.KLDivergence()(t, tf.exp(y))", {"reduction": "batch_mean"}),
        x=np.log([[0.5, 0.5]]),
        target=[[0.9, 0.1]],
    ),
    Convention(
        "kl-argument-order",
        ("kl_divergence",),
        "The KL divergence's argument order",
        "PyTorch takes the output first and Keras the target. Most losses would not mind the "
        "swap, but this one then measures the divergence the other way round. Swapping them "
        "back is the plainest cure.",
        Way('nn.KLDivLoss(reduction="batchmean")', {"swapped": False}),
        Way("lambda t, y: keras.losses.KLDivergence()(tf.exp(y), t)", {"swapped": True}),
        x=np.log([[0.5, 0.5]]),
        target=[[0.9, 0.1]],
    ),
    Convention(
        "kl-inputs",
        ("kl_divergence",),
        "What the KL divergence takes",
        "PyTorch takes the output as log-probabilities, and Keras as probabilities. Given the "
        "other's, neither complains.",
        Way('nn.KLDivLoss(reduction="batchmean")', {"inputs": "log_probabilities"}),
        Way("keras.losses.KLDivergence()", {"inputs": "probabilities"}),
        x=[[0.5, 0.5]],
        target=[[0.9, 0.1]],
        shared={"clipped": True},
    ),
    Convention(
        "focal-balancing",
        ("binary_focal",),
        "The focal loss's class balancing",
        'torchvision\'s sigmoid_focal_loss weighs "yes" by alpha = 0.25 and "no" by 0.75. Keras '
        "ignores its alpha unless apply_class_balancing=True. PyTorch itself has no focal loss.",
        Way(
            "lambda y, t: ((0.25 * t + 0.75 * (1 - t)) * (t - y.sigmoid()) ** 2 "
            '* nn.BCEWithLogitsLoss(reduction="none")(y, t)).mean()',
            {"alpha": 0.25},
        ),
        Way("keras.losses.BinaryFocalCrossentropy(alpha=0.25, from_logits=True)", {"alpha": None}),
        x=[[-1, 2]],
        target=[[1.0, 0.0]],
    ),
    Convention(
        "focal-alpha",
        ("focal",),
        "The focal loss's alpha",
        "Keras' default of 0.25 balances nothing: it scales every class alike. PyTorch has no "
        "focal loss, and one by hand usually has no such factor.",
        Way(
            "lambda y, t: -(t * (1 - y.softmax(-1)) ** 2 * y.log_softmax(-1)).sum(-1).mean()",
            {"alpha": 1.0},
        ),
        Way("keras.losses.CategoricalFocalCrossentropy(from_logits=True)", {"alpha": 0.25}),
        x=[[1, 2]],
        target=[[1.0, 0.0]],
        shared={"clipped": True},
    ),
]
