"""What can be explained, and the names that people know it by. This needs NumPy alone."""

import inspect
import re
from difflib import get_close_matches

from ..errors import BadInput
from ..names import printable
from ..pieces import KINDS
from ..siblings import reference as ref

GUIDES = {
    "or": "The article's step of backpropagation, with the numbers put into each formula.",
    "backward": "How the gradients are found: by hand, by autograd and by a gradient tape.",
    "training-step": "Forward, loss, backward and update: the loop that trains a network.",
    "weights": "How each framework lays its weights out, and what they start as.",
}
# A topic's own name and its class's need no entry, and neither does a name with "loss" added.
ALIASES = {
    "backward": "backprop backpropagation autograd autodiff GradientTape tape grad gradient "
    "gradients chain-rule",
    "training-step": "step train training training-loop train_step train_on_batch fit zero_grad "
    "apply_gradients",
    "weights": "weight kernel layout layouts init initializer initializers initialization "
    "initialisation glorot GlorotUniform xavier kaiming state_dict set_weights get_weights",
    "dense": "Linear fc fully-connected",
    "conv2d": "conv convolution Convolution2D",
    "batch_norm": "BatchNorm1d BatchNorm2d BatchNormalization bn",
    "layer_norm": "LayerNormalization ln",
    "max_pool2d": "max_pool max_pooling MaxPooling2D",
    "avg_pool2d": "avg_pool average_pool average_pooling AveragePooling2D",
    "global_avg_pool2d": "AdaptiveAvgPool2d GlobalAveragePooling2D global_average_pooling gap",
    "global_max_pool2d": "AdaptiveMaxPool2d GlobalMaxPooling2D global_max_pooling",
    "conv1d": "Convolution1D",
    "conv_transpose1d": "Conv1DTranspose",
    "conv_transpose2d": "Conv2DTranspose conv_transpose transposed-convolution deconvolution",
    "max_pool1d": "MaxPooling1D",
    "avg_pool1d": "AveragePooling1D",
    "global_avg_pool1d": "AdaptiveAvgPool1d GlobalAveragePooling1D",
    "global_max_pool1d": "AdaptiveMaxPool1d GlobalMaxPooling1D",
    "upsample2d": "UpSampling2D upsampling interpolate resize bilinear nearest "
    "UpsamplingBilinear2d",
    "pixel_shuffle": "depth_to_space",
    "group_norm": "GroupNormalization",
    "instance_norm": "InstanceNorm1d InstanceNorm2d InstanceNormalization",
    "rms_norm": "RMSNormalization",
    "residual": "resnet skip skip-connection shortcut block bottleneck",
    "embedding": "padding_idx mask_zero",
    "position_table": "position positions PositionEmbedding positional-embedding",
    "rnn": "SimpleRNN RNNCell recurrent Bidirectional Masking pack_padded_sequence batch_first",
    "lstm": "LSTMCell",
    "gru": "GRUCell reset_after",
    "self_attention": "attention MultiheadAttention mha scaled_dot_product_attention "
    "dot_product_attention transformer TransformerEncoderLayer",
    "transpose": "Permute",
    "kl_divergence": "kl kld KLDiv",
    "binary_focal": "BinaryFocalCrossentropy sigmoid_focal_loss",
    "focal": "CategoricalFocalCrossentropy",
    "dropout": "Dropout2d SpatialDropout2D",
    "reshape": "Unflatten view",
    "zero_pad2d": "ZeroPadding2D pad padding",
    "rescale": "Rescaling",
    "sigmoid": "logistic expit",
    "silu": "swish",
    "squared_error": "mse MeanSquaredError l2",
    "absolute_error": "mae MeanAbsoluteError l1",
    "huber": "SmoothL1",
    "binary_cross_entropy": "bce BCEWithLogits binary_cross_entropy_with_logits "
    "sigmoid_cross_entropy_with_logits",
    "cross_entropy": "ce nll CategoricalCrossentropy SparseCategoricalCrossentropy "
    "softmax_cross_entropy_with_logits sparse_softmax_cross_entropy_with_logits",
    "sgd": "momentum nesterov gradient-descent",
    "adam": "amsgrad",
}


def groups() -> dict[str, list[str]]:
    """The reference's pieces under their headings."""
    shaping = ref.Activation | ref.Softmax | ref.LogSoftmax
    activations = [kind for kind, layer in ref.LAYERS.items() if issubclass(layer, shaping)]
    return {
        "Layers": sorted(ref.LAYERS.keys() - activations),
        "Activations": sorted(activations),
        "Losses": list(ref.LOSSES),
        "Optimizers": list(ref.OPTIMIZERS),
    }


def summary(topic: str) -> str:
    return GUIDES.get(topic) or " ".join(paragraphs(topic)[0].split())


def formulas(kind: str) -> list[str]:
    return [line for paragraph in paragraphs(kind)[1:] for line in paragraph.splitlines()]


def paragraphs(kind: str) -> list[str]:
    return (inspect.getdoc(KINDS[kind]) or "").split("\n\n")


def plain(name: str) -> str:
    """What is left of a name without its module, arguments, punctuation and capitals."""
    last = name.partition("(")[0].rpartition(".")[2]
    return re.sub(r"[\s_-]", "", last.lower()).removesuffix("loss")


def find(name: str, program: str = "gradparity") -> str:
    """The topic that goes by this name."""
    known = {plain(alias): topic for topic, words in ALIASES.items() for alias in words.split()}
    known |= {plain(piece.__name__): kind for kind, piece in KINDS.items()}
    known |= {plain(topic): topic for topic in [*GUIDES, *KINDS]}
    if (word := plain(name)) in known:
        return known[word]
    near = get_close_matches(word, known, n=1, cutoff=0.8) or [
        *(other for other in known if len(word) > 2 and word in other),
        *get_close_matches(word, known, cutoff=0.65),
    ]
    topics = list(dict.fromkeys(known[other] for other in near))[:4]
    hint = f"did you mean {' or '.join(map(repr, topics))}?"
    shown = printable(name if len(name) <= 40 else f"{name[:37]}...")
    raise BadInput(f"no topic '{shown}'; {hint if topics else f'`{program} explain` lists them'}")
