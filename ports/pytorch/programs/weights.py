import torch
from torch import nn

w = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
x = torch.tensor([[1.0, 0.0]])

dense = nn.Linear(2, 2, bias=False)
with torch.no_grad():
    dense.weight.copy_(w)
    print(dense(x).numpy())
