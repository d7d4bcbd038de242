"""Fits a line with PyTorch. The forward and the backward pass run on tensord."""

import torch

torch.manual_seed(0)
x = torch.randn(256, 1)
y = 3 * x + 2

model = torch.nn.Linear(1, 1)
compiled = torch.compile(model, backend="tensord")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(compiled(x), y).backward()
    optimizer.step()

print(f"y = {model.weight.item():.2f} x + {model.bias.item():.2f}")
