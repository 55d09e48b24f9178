"""The key with which Slurm's programs prove who is calling. It never leaves the cluster's own disks."""

from __future__ import annotations

import secrets

from muster.agent import layout
from muster.agent.boot import services
from muster.agent.boot.node import Node
from muster.agent.boot.system import directory, write

_SHARED_KEY = layout.SHARED / ".munge/.munge.key"


def start(node: Node) -> None:
    if node.is_head and not _SHARED_KEY.exists():
        directory(_SHARED_KEY.parent, 0o700)
        write(_SHARED_KEY, secrets.token_bytes(128), 0o600)
    directory("/etc/munge", 0o700, "munge")
    write("/etc/munge/munge.key", _SHARED_KEY.read_bytes(), 0o600, "munge")
    # The image may have started it with a key of its own.
    services.start("munge", "restart")
