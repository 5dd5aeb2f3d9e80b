import numpy as np

x = np.array([[1.0, 2.0]])
w = np.array([[0.5, -0.1]])

z = x @ w.T
y = 1 / (1 + np.exp(-z))
loss = np.sum((y - 1) ** 2)

dy = 2 * (y - 1)
dz = dy * y * (1 - y)
dw = dz.T @ x
print(f"loss {loss:.4f}")
print("dw", dw.round(4))
