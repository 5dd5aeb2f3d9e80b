"""Differences in embeddings, recurrent layers and attention."""

import numpy as np

from .convention import Convention, Way

RECURRENT = ("rnn", "lstm", "gru")
ONES = {"weight": [[1.0]], "recurrent_weight": [[1.0]]}
GATES = {"weight": [[1.0], [-1], [2]], "recurrent_weight": [[0.5], [1], [-1]]}
BIASES = {"bias": [0.0, 0, 0], "recurrent_bias": [0.0, 0, 1]}
# q, k, v and the output projection all pass x on as it is.
PLAIN = {"weight": np.tile(np.eye(2), (3, 1)), "output_weight": np.eye(2)}
FUSED = [[0, 0], [0, 0], [0, 0], [0, 0], [1, 2], [3, 4]]

CONVENTIONS = [
    Convention(
        "padding-row",
        ("embedding",),
        "The padding's row",
        "PyTorch's padding_idx stops that row's gradient, and masks nothing. Keras' mask_zero "
        "makes later layers pass over those steps, and leaves the row to train.",
        Way("nn.Embedding(2, 1, padding_idx=0)", {"trains_padding": False}),
        Way("keras.layers.Embedding(2, 1, mask_zero=True)", {"trains_padding": True}),
        x=[[1, 0, 0]],
        shows="weight gradient",
        shared={"weight": [[0.0], [2.0]]},
    ),
    Convention(
        "gru-gate-order",
        ("gru",),
        "The order of a GRU's gates",
        "PyTorch stacks reset, update, new (rzn), and Keras update, reset, new (zrn), so copied "
        "weights need their first two blocks swapped. An LSTM's order is the same in both.",
        Way("nn.GRU(1, 1, batch_first=True)", {"gate_order": "rzn"}),
        Way("keras.layers.GRU(1, return_sequences=True)", {"gate_order": "zrn"}),
        x=[[[1], [2]]],
        shared=GATES | BIASES,
    ),
    Convention(
        "gru-reset-after",
        ("gru",),
        "Where a GRU resets its state",
        "PyTorch always resets after the recurrent product, as Keras does by default. Keras' "
        "reset_after=False, the original paper's form, resets before it.",
        Way("nn.GRU(2, 2, bias=False, batch_first=True)", {"reset_after": True}),
        Way(
            "keras.layers.GRU(2, use_bias=False, reset_after=False, return_sequences=True)",
            {"reset_after": False},
        ),
        x=[[[1, -1], [2, -2]]],
        shared={  # the two gates are alike, so that their order does not matter
            "gate_order": "zrn",
            "weight": np.tile(np.eye(2), (3, 1)),
            "recurrent_weight": np.tile([[0.0, 1], [1, 0]], (3, 1)),
        },
    ),
    Convention(
        "recurrent-bias",
        RECURRENT,
        "Two biases or one",
        "PyTorch has a bias for the input and another for the state. Keras has one, but for a GRU "
        "with reset_after. Their sum gives the same output, but each of PyTorch's gets the whole "
        "gradient, so the sum moves twice as far.",
        Way(
            'layer = nn.RNN(1, 1, nonlinearity="relu", batch_first=True)\n'
            "for w in layer.parameters(): nn.init.constant_(w, 0.5)\n"
            "layer(x)[0].sum().backward()\n"
            "optim.SGD(layer.parameters(), lr=0.1).step()\n"
            "y = layer.bias_ih_l0 + layer.bias_hh_l0",
            gives=[1 - 2 * 0.1],
            edit=("layer(x)", "layer.bias_hh_l0.requires_grad_(False)\nlayer(x)"),
        ),
        Way(
            'layer = keras.layers.SimpleRNN(1, "relu", True, "ones", "ones", "ones")\n'
            "with tf.GradientTape() as tape: output = layer(x)\n"
            "gradients = tape.gradient(output, layer.weights)\n"
            "keras.optimizers.SGD(0.1).apply(gradients, layer.weights)\n"
            "y = layer.cell.bias",
            gives=[1 - 0.1],
        ),
        x=[[[1]]],
    ),
    Convention(
        "forget-bias",
        ("lstm",),
        "The forget gate's bias at the start",
        "Keras starts it at 1, so that a new LSTM keeps its memory. PyTorch draws all biases near "
        "0. Here y is the mean bias of each gate: i, f, g and o.",
        Way(
            "layer = nn.LSTM(1, 200)\n"
            "y = (layer.bias_ih_l0 + layer.bias_hh_l0).view(4, -1).mean(1).round(decimals=1)",
            gives=[0, 0, 0, 0],
        ),
        Way(
            "layer = keras.layers.LSTM(200)\n"
            "layer(x)\n"
            "y = tf.reduce_mean(tf.reshape(layer.cell.bias, (4, -1)), 1)",
            gives=[0, 1, 0, 0],
            edit=("LSTM(200)", "LSTM(200, unit_forget_bias=False)"),
        ),
        x=[[[1]]],
    ),
    Convention(
        "batch-first",
        (*RECURRENT, "self_attention"),
        "Which axis is the steps",
        "Keras reads [batch, step, feature]. Without batch_first=True, PyTorch reads [step, batch, "
        "feature], and given Keras' layout it runs across the samples with no error.",
        Way("nn.RNN(1, 1, bias=False)", {"batch_first": False}),
        Way(
            "keras.layers.SimpleRNN(1, use_bias=False, return_sequences=True)",
            {"batch_first": True},
        ),
        x=[[[0.1], [0.2]], [[0.3], [0.4]]],
        shared=ONES,
    ),
    Convention(
        "padding-mask",
        (*RECURRENT, "self_attention", "sequence_mean"),
        "Whether padding is passed over",
        "Keras hands a mask from Masking or mask_zero=True on to the later layers, though in "
        "3.16 not past a recurrent one. PyTorch reads the padding as data, unless the sequence is "
        "packed or the layer is given a mask.",
        Way("nn.RNN(1, 1, bias=False, batch_first=True)", {"masked": False}),
        Way(
            "keras.Sequential([keras.layers.Masking(), "
            "keras.layers.SimpleRNN(1, use_bias=False, return_sequences=True)])",
            {"masked": True},
        ),
        x=[[[1], [0], [0]]],
        shared=ONES | {"padded_output": "previous"},
    ),
    Convention(
        "padded-output",
        RECURRENT,
        "The output at padding",
        "PyTorch's pad_packed_sequence puts zeros there. Keras repeats the last real output, "
        "unless the layer has zero_output_for_mask=True or is inside Bidirectional.",
        Way(
            'layer = nn.RNN(1, 1, nonlinearity="relu", bias=False, batch_first=True)\n'
            "for w in layer.parameters(): nn.init.ones_(w)\n"
            "packed = nn.utils.rnn.pack_padded_sequence(x, [2], batch_first=True)\n"
            "y, _ = nn.utils.rnn.pad_packed_sequence(layer(packed)[0], True, total_length=3)",
            {"padded_output": "zeros"},
            gives=[[[1], [3], [0]]],
        ),
        Way(
            'layer = keras.layers.SimpleRNN(1, "relu", False, "ones", "ones", '
            "return_sequences=True)\n"
            "y = layer(keras.layers.Masking()(x))",
            {"padded_output": "previous"},
            gives=[[[1], [3], [3]]],
            edit=("sequences=True", "sequences=True, zero_output_for_mask=True"),
        ),
        x=[[[1], [2], [0]]],
    ),
    Convention(
        "fused-projections",
        ("self_attention",),
        "Fused projections",
        "PyTorch stacks the weights of q, k and v in one in_proj_weight, each [out, in]. Keras "
        "has three kernels, each [in, head, head size], so a block must be transposed before it "
        "is reshaped. Without that the shapes still fit.",
        Way(
            f"w = torch.tensor({FUSED}).float()\n"
            "layer = nn.MultiheadAttention(2, 1, bias=False, batch_first=True)\n"
            'layer.load_state_dict({"in_proj_weight": w, "out_proj.weight": torch.eye(2)})\n'
            "y, _ = layer(x, x, x)",
            gives=[[[1, 3]]],
        ),
        Way(
            f"w = np.array({FUSED})\n"
            "layer = keras.layers.MultiHeadAttention(1, 2, use_bias=False)\n"
            "layer(x, x)\n"
            "kernels = [block.reshape(2, 1, 2) for block in np.split(w, 3)]\n"
            "layer.set_weights([*kernels, np.eye(2)[None]])\n"
            "y = layer(x, x)",
            gives=[[[1, 2]]],
            edit=("block.reshape", "block.T.reshape"),
        ),
        x=[[[1, 0]]],
    ),
    Convention(
        "mask-meaning",
        ("self_attention",),
        "What True means in a mask",
        "True hides a step in nn.MultiheadAttention and nn.Transformer. It lets one be seen in "
        "Keras, and also in PyTorch's scaled_dot_product_attention. Here the query is 0, so y is "
        "the mean of the steps that are seen.",
        Way(
            "layer = nn.MultiheadAttention(1, 1, bias=False, batch_first=True)\n"
            "for w in layer.parameters(): nn.init.ones_(w)\n"
            "real = torch.tensor([[True, True, False]])\n"
            "y, _ = layer(torch.zeros(1, 1, 1), x, x, key_padding_mask=real)",
            gives=[[[8]]],
            edit=("mask=real", "mask=~real"),
        ),
        Way(
            'layer = keras.layers.MultiHeadAttention(1, 1, kernel_initializer="ones")\n'
            "real = tf.constant([[True, True, False]])\n"
            "y = layer(tf.zeros((1, 1, 1)), x, attention_mask=real[:, None])",
            gives=[[[(1 + 3) / 2]]],
        ),
        x=[[[1], [3], [8]]],
    ),
    Convention(
        "attention-scale",
        ("self_attention",),
        "The scale of the scores",
        "PyTorch's attention and Keras' MultiHeadAttention divide by the root of one head's size. "
        "Keras' Attention layer does not divide, and code by hand often takes the size of all "
        "the heads together.",
        Way("lambda x: nn.functional.scaled_dot_product_attention(x, x, x)", {"scaled_by": "head"}),
        Way("lambda x: keras.layers.Attention()([x, x])", {"scaled_by": "nothing"}),
        x=[[[1, 0], [0, 1]]],
        shared=PLAIN,
    ),
    Convention(
        "causal-mask",
        ("self_attention",),
        "The causal mask",
        "Both take it in the call, where it is easily left out of a port: is_causal or attn_mask "
        "in PyTorch, and use_causal_mask in Keras. Without it, a step sees those after it.",
        Way(
            "lambda x: nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)",
            {"causal": True},
        ),
        Way("keras.layers.MultiHeadAttention(1, 2, use_bias=False)", {"causal": False}),
        x=[[[1, 0], [0, 1]]],
        shared=PLAIN,
    ),
]
