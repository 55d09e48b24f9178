"""How compute and login nodes catch up with the head node."""

from __future__ import annotations

import fcntl
import time

from muster.agent import layout
from muster.agent.boot import actions, cfnconfig
from muster.agent.boot.node import Node
from muster.agent.boot.system import BootError, log, write
from muster.agent.manifest import Manifest, codec
from muster.agent.update import storage

_LOOK_SECONDS = 3


def follow() -> int:
    """In a prolog, where a failure makes Slurm requeue the job, and the node is replaced."""
    with (layout.STATE / "follow.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        node = Node()
        try:
            _catch_up(node)
        except BootError as fault:
            log.error("%s", fault)
            return 1
    return 0


def attend() -> int:
    """Never returns."""
    seen = _revision()
    while True:
        time.sleep(_LOOK_SECONDS)
        before, seen = seen, _revision()
        node = Node()
        try:
            if node.manifest_text != layout.FOLLOWED.read_text():
                _catch_up(node)
            for number, script in enumerate(node.setup.on_updated if seen != before else (), 1):
                actions.run(node, "OnNodeUpdated", number, script)
        except BootError as fault:
            log.error("%s", fault)


def _catch_up(node: Node) -> None:
    storage.switch(node, codec.loads(Manifest, layout.FOLLOWED.read_text()))
    if node.launch.role == "login":
        cfnconfig.write(node)
    write(layout.FOLLOWED, node.manifest_text)


def _revision() -> str:
    return layout.REVISION.read_text() if layout.REVISION.exists() else ""
