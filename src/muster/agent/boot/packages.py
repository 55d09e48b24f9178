"""Software beyond the image's."""

from __future__ import annotations

from muster.agent.boot.node import Node
from muster.agent.boot.system import run


def install(node: Node) -> None:
    """Only centos7 has any on offer, hence yum."""
    if node.first_boot and node.manifest.packages:
        run("yum", "install", "--assumeyes", *node.manifest.packages, timeout=1200)
