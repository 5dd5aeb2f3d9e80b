import numpy as np

x = np.array([[1.0, 2.0]])
t = np.array([[1.0]])
w = np.array([[0.5, -0.1]])

for step in (1, 2, 3):
    y = 1 / (1 + np.exp(-x @ w.T))
    loss = np.mean((y - t) ** 2)
    dz = 2 * (y - t) / y.size * y * (1 - y)
    w -= 0.5 * dz.T @ x
    print(f"step {step}: loss {loss:.4f}")
