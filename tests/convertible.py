"""Small models of the kinds that people port, each with an example batch."""

import keras
import numpy as np
import tensorflow as tf
import torch
from keras import layers as L
from torch import nn
from torch.nn import functional as F


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


IDS = np.array([[3, 1, 4, 1, 5, 9], [0, 0, 2, 6, 5, 3], [5, 8, 0, 7, 0, 0]])


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += x
        return F.relu(y, inplace=True)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, 2, 1)
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.blocks = nn.Sequential(Block(4), Block(4))
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        x = self.blocks(self.pool(self.stem(x).relu()))
        return self.head(F.adaptive_avg_pool2d(x, 1).view(x.size(0), -1))


class DoubleConv(nn.Sequential):
    def __init__(self, inputs, outputs):
        first = nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
        super().__init__(*first, nn.Conv2d(outputs, outputs, 3, padding=1), nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down1, self.down2, self.middle = DoubleConv(1, 2), DoubleConv(2, 4), DoubleConv(4, 6)
        self.up = nn.ConvTranspose2d(6, 4, 2, stride=2)
        self.up2, self.up1, self.out = DoubleConv(8, 4), DoubleConv(6, 2), nn.Conv2d(2, 2, 1)

    def forward(self, x):
        first = self.down1(x)
        second = self.down2(F.max_pool2d(first, 2))
        x = self.middle(F.max_pool2d(second, 2))
        x = self.up2(torch.cat([second, self.up(x)], 1))
        x = self.up1(torch.cat([first, F.interpolate(x, scale_factor=2)], 1))
        return self.out(x)


class BiLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 4, padding_idx=0)
        self.lstm = nn.LSTM(4, 3, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(6, 2)

    def forward(self, ids):
        start = torch.zeros(4, len(ids), 3)
        _, (h, _) = self.lstm(self.embedding(ids), (start, start))
        return self.head(torch.cat([h[-2], h[-1]], dim=1))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.positions = nn.Embedding(10, 8), nn.Parameter(torch.randn(1, 6, 8))
        layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, ids):
        x = self.embedding(ids) + self.positions
        return self.encoder(x, src_key_padding_mask=ids == 0).mean(1)


def steps_first_encoder():
    return nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 12), 2, enable_nested_tensor=False
    )


def keras_unet():
    inputs = keras.Input((None, None, 1))
    skip = L.Conv2D(2, 3, padding="same", activation="relu", name="first")(inputs)
    x = L.SeparableConv2D(4, 3, strides=2, padding="same")(skip)
    x = L.ReLU(6.0)(L.BatchNormalization()(x))
    x = L.Conv2DTranspose(2, 3, strides=2, padding="same")(x)
    return keras.Model(inputs, L.Conv2D(2, 1, activation="softmax")(L.Concatenate()([x, skip])))


def keras_bilstm():
    embedding = L.Embedding(10, 4, mask_zero=True)
    recurrent = L.Bidirectional(L.LSTM(3, return_sequences=True)), L.GRU(3)
    return keras.Sequential(
        [keras.Input((None,), dtype="int32"), embedding, *recurrent, L.Dense(2)]
    )


class KerasEncoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.attention, self.norm = L.MultiHeadAttention(2, 3), L.LayerNormalization()
        self.dense = L.Dense(8, "gelu")

    def call(self, x):
        x = self.norm(x + self.attention(x, x, use_causal_mask=True))
        pairs = tf.reshape(self.dense(x), (tf.shape(x)[0], -1, 2, 4))
        return tf.reduce_mean(pairs[:, 1:], axis=(1, 2))


def keras_encoder():
    model = KerasEncoder()
    model(normal(2, 5, 8))
    return model


MODELS = {  # each with the framework that it is converted to
    "resnet": (ResNet, normal(2, 3, 9, 10), "keras"),
    "unet": (UNet, normal(2, 1, 8, 12), "keras"),
    "bilstm": (BiLSTM, IDS, "keras"),
    "encoder": (Encoder, IDS, "keras"),
    "steps_first_encoder": (steps_first_encoder, normal(5, 3, 8), "keras"),
    "keras_unet": (keras_unet, normal(2, 8, 6, 1), "torch"),
    "keras_bilstm": (keras_bilstm, IDS, "torch"),
    "keras_encoder": (keras_encoder, normal(2, 5, 8), "torch"),
}
