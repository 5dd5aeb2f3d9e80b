import torch
from torch import nn

x = torch.tensor([[1.0, 2.0]])
t = torch.tensor([[1.0]])
dense = nn.Linear(2, 1, bias=False)
dense.weight.data = torch.tensor([[0.5, -0.1]])
model = nn.Sequential(dense, nn.Sigmoid())
loss_fn = nn.MSELoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

model.train()
for step in (1, 2, 3):
    optimizer.zero_grad()  # or the gradients add up
    loss = loss_fn(model(x), t)  # the output first
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss:.4f}")
