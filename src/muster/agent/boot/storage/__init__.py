"""The user's storage."""

from __future__ import annotations

from muster.agent.boot.node import Node


def mount_home(node: Node) -> None:
    pass


def mount_rest(node: Node) -> None:
    pass
