"""Logs."""

from __future__ import annotations

from muster.agent.boot.node import Node


def start(node: Node) -> None:
    pass
