"""The training workloads of caffe2_workloads.py, as PyTorch runs them fastest on a CPU."""

from itertools import pairwise

import torch
from timing import best, serve


def train_step(batch: int, widths: list[int], calls: int) -> float:
    torch.manual_seed(0)
    data, labels = torch.rand(batch, widths[0]), torch.randint(widths[-1], (batch,))
    pairs = [(torch.nn.ReLU(), torch.nn.Linear(*shape)) for shape in pairwise(widths)]
    model = torch.nn.Sequential(*[layer for pair in pairs for layer in pair][1:])
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(data), labels)
        loss.backward()
        optimizer.step()
        return loss

    first_loss = step().item()
    seconds = best(step, calls)
    assert step().item() < first_loss
    return seconds


def train_small() -> float:
    return train_step(16, [32, 64, 10], 300)


def train_mnist() -> float:
    return train_step(64, [784, 512, 512, 10], 10)


if __name__ == "__main__":
    serve(globals())
