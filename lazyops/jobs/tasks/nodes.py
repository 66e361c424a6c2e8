"""Nodes: the places where tasks run."""

from __future__ import annotations

from typing import Any

from lazyops.jobs.tasks.context import DefaultManaged


class Cluster(DefaultManaged):
    """Collects the nodes that are named inside it."""

    def __init__(self) -> None:
        self._kwargs: dict[str, dict[str, Any]] = {}

    def __repr__(self) -> str:
        return f"Cluster(nodes={self.nodes()}, node_kwargs={self.node_kwargs()})"

    def add_node(self, node: Node) -> None:
        self._kwargs.setdefault(str(node), {}).update(node.kwargs())

    def nodes(self) -> list[str]:
        """Their names, in the order of first use."""
        return list(self._kwargs)

    def node_kwargs(self) -> dict[str, dict[str, Any]]:
        return self._kwargs


class Node(DefaultManaged):
    """The tasks made inside it run on the node of this name. Keywords are kept for the user."""

    def __init__(self, node: str | Node = "local", **kwargs: Any) -> None:
        self._name = str(node)
        self._kwargs = kwargs
        Cluster.current().add_node(self)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Node(name={self._name}, kwargs={self._kwargs})"

    def kwargs(self) -> dict[str, Any]:
        return self._kwargs
