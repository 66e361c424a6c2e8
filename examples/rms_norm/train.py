"""Trains a small transformer with torch's RMSNorm and with the plugin's, and prints the losses.

lazyops build examples/rms_norm/rms_norm.c -o librms_norm.so
python examples/rms_norm/train.py librms_norm.so
"""

import sys

import torch
from torch import nn

import lazyops

TOKENS, LENGTH, WIDTH, HEADS, STEPS = 16, 8, 32, 2, 40


class PluginNorm(nn.RMSNorm):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__(width, eps)
        self.operator = lazyops.to_torch("example::RMSNorm")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.operator(x, self.weight, epsilon=self.eps)


class Block(nn.Module):
    def __init__(self, norm: type[nn.RMSNorm]) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = norm(WIDTH, 1e-6), norm(WIDTH, 1e-6)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        seen = self.before_attention(x)
        x = x + self.attention(seen, seen, seen, need_weights=False)[0]
        return x + self.mlp(self.before_mlp(x))


class Transformer(nn.Module):
    def __init__(self, norm: type[nn.RMSNorm]) -> None:
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.layers = nn.Sequential(
            Block(norm), Block(norm), norm(WIDTH, 1e-6), nn.Linear(WIDTH, TOKENS)
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.layers(self.embedding(tokens) + self.positions)


def train(norm: type[nn.RMSNorm], dtype: torch.dtype) -> list[float]:
    """The loss at each step of learning to reverse a sequence."""
    torch.manual_seed(0)
    model = Transformer(norm).to(dtype)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    losses = []
    for tokens in torch.randint(TOKENS, (STEPS, 16, LENGTH)):
        loss = nn.functional.cross_entropy(model(tokens).float().mT, tokens.flip(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    lazyops.register(sys.argv[1])
    for dtype in (torch.float32, torch.bfloat16):
        for norm in (nn.RMSNorm, PluginNorm):
            losses = train(norm, dtype)
            shown = " ".join(f"{loss:.4f}" for loss in [*losses[::8], losses[-1]])
            print(f"{dtype!s:15} {norm.__name__:11} {shown}")
