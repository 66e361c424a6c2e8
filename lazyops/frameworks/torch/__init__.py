"""PyTorch: its libraries, `torch.ops` as a trigger, and the names in its archives."""
