"""Workspaces, and the nets and plans that run in them."""

from lazyops.runtime.created_net import CreatedNet
from lazyops.runtime.predictor import Predictor
from lazyops.runtime.workspace import Workspace

__all__ = ["CreatedNet", "Predictor", "Workspace"]
