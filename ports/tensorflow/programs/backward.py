import tensorflow as tf

x = tf.constant([[1.0, 2.0]])
w = tf.Variable([[0.5, -0.1]])

with tf.GradientTape() as tape:
    z = x @ tf.transpose(w)  # on the tape
    y = tf.sigmoid(z)
    loss = tf.reduce_sum((y - 1) ** 2)

dw = tape.gradient(loss, w)
print(f"loss {loss:.4f}")
print("dw", dw.numpy().round(4))
