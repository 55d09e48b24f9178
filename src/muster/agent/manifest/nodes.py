"""How one kind of node is set up."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class NodeSetup:
    """The head node, or every node of one compute resource."""

    queue: str = ""
    multithreading: bool = True
    efa: bool = False
    gpus: int = 0
    scratch_dir: str = "/scratch"
