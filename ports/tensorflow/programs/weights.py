import keras
import numpy as np

w = np.array([[1.0, 2.0], [3.0, 4.0]])
x = np.array([[1.0, 0.0]])

dense = keras.layers.Dense(2, use_bias=False)
dense.build(x.shape)
dense.set_weights([w.T])  # a column per neuron
print(dense(x).numpy())
