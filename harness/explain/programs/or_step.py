import numpy as np

w1 = np.array([[0.2, 0.3], [0.4, 0.5]])
w2 = np.array([[0.9, 0.8], [0.7, 0.6]])
x = np.array([[0.0, 1.0]])
t = np.array([[1.0, 0.0]])

for when in ("before", "after"):
    h = 1 / (1 + np.exp(-x @ w1.T))
    y = 1 / (1 + np.exp(-h @ w2.T))
    error = np.sum((y - t) ** 2)
    print(f"{when}: error {error:.4f}")

    d2 = 2 * (y - t) * y * (1 - y)
    d1 = d2 @ w2 * h * (1 - h)
    w2 -= 1.0 * d2.T @ h
    w1 -= 1.0 * d1.T @ x
