import keras
import tensorflow as tf

x = tf.constant([[1.0, 2.0]])
t = tf.constant([[1.0]])
dense = keras.layers.Dense(1, "sigmoid", use_bias=False)
model = keras.Sequential([keras.Input((2,)), dense])
dense.kernel.assign([[0.5], [-0.1]])
loss_fn = keras.losses.MeanSquaredError()
optimizer = keras.optimizers.SGD(learning_rate=0.5)

for step in (1, 2, 3):
    with tf.GradientTape() as tape:
        y = model(x, training=True)
        loss = loss_fn(t, y)  # the target first
    weights = model.trainable_weights
    optimizer.apply(tape.gradient(loss, weights), weights)
    print(f"step {step}: loss {loss:.4f}")
