import numpy as np

w = np.array([[1.0, 2.0], [3.0, 4.0]])
x = np.array([[1.0, 0.0]])

print(x @ w.T)  # w has one row per neuron
