import numpy as np
import torch

x = torch.tensor([[1.0, 2.0]])
w = torch.tensor([[0.5, -0.1]], requires_grad=True)

z = x @ w.T  # recorded, as w requires a gradient
y = torch.sigmoid(z)
loss = torch.sum((y - 1) ** 2)

loss.backward()  # adds the gradient to w.grad
print(f"loss {loss:.4f}")
print("dw", np.asarray(w.grad).round(4))
