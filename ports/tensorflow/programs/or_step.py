import keras
import tensorflow as tf

hidden = keras.layers.Dense(2, "sigmoid", use_bias=False)
output = keras.layers.Dense(2, "sigmoid", use_bias=False)
model = keras.Sequential([keras.Input((2,)), hidden, output])
hidden.kernel.assign(tf.transpose([[0.2, 0.3], [0.4, 0.5]]))
output.kernel.assign(tf.transpose([[0.9, 0.8], [0.7, 0.6]]))
optimizer = keras.optimizers.SGD(learning_rate=1.0)
x = tf.constant([[0.0, 1.0]])
t = tf.constant([[1.0, 0.0]])

for when in ("before", "after"):
    with tf.GradientTape() as tape:
        error = tf.reduce_sum((model(x) - t) ** 2)
    print(f"{when}: error {error:.4f}")

    weights = model.trainable_weights
    optimizer.apply(tape.gradient(error, weights), weights)
