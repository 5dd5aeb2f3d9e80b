import torch
from torch import nn

hidden = nn.Linear(2, 2, bias=False)
output = nn.Linear(2, 2, bias=False)
hidden.weight.data = torch.tensor([[0.2, 0.3], [0.4, 0.5]])
output.weight.data = torch.tensor([[0.9, 0.8], [0.7, 0.6]])
model = nn.Sequential(hidden, nn.Sigmoid(), output, nn.Sigmoid())
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
x = torch.tensor([[0.0, 1.0]])
t = torch.tensor([[1.0, 0.0]])

for when in ("before", "after"):
    error = torch.sum((model(x) - t) ** 2)
    print(f"{when}: error {error:.4f}")

    optimizer.zero_grad()
    error.backward()
    optimizer.step()
