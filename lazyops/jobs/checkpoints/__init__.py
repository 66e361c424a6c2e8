"""Jobs, which run epoch by epoch and resume from their checkpoints."""
