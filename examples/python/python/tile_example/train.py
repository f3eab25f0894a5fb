"""Trains a small network that has a Tile kernel in it. Run `python -m tile_example.train`."""

import torch

from . import gated_norm


class Block(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.up, self.down = torch.nn.Linear(2, 2 * width), torch.nn.Linear(width, 1)
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        x, gate = self.up(points).chunk(2, dim=1)
        return self.down(gated_norm(x, gate, self.weight))


def train(steps: int, device: str) -> list[float]:
    """Fits the product of two numbers, and gives the loss at each step."""
    torch.manual_seed(0)
    model, points = Block(24).to(device), torch.randn(64, 2, device=device)
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.03), []
    for _ in range(steps):
        loss = torch.nn.functional.mse_loss(model(points), points.prod(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    losses = train(100, "cuda" if torch.cuda.is_available() else "cpu")
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}.")
