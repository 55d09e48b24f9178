"""An Amazon DCV server, with a desktop for the default user. People sign in to it with their system password."""

from __future__ import annotations

import configparser
import io
from pathlib import Path

from muster.agent.boot import services
from muster.agent.boot.node import Node
from muster.agent.boot.system import BootError, run, succeeds, wait_for, write

_CONFIG = Path("/etc/dcv/dcv.conf")
_SESSION = "muster"
_START_SECONDS = 60


def start(node: Node) -> None:
    if not (port := node.manifest.site.desktop_ports.get(node.launch.group)):
        return
    if node.first_boot:
        write(_CONFIG, dcv_conf(_CONFIG.read_text() if _CONFIG.exists() else "", port))
    if succeeds("dcv", "describe-session", _SESSION):
        return
    services.start("dcvserver", "restart")
    if not wait_for(lambda: succeeds("dcv", "list-sessions"), _START_SECONDS):
        raise BootError("the DCV server does not answer", services.journal("dcvserver"))
    # A virtual session needs no X server on the console, and so no GPU.
    run("dcv", "create-session", "--type", "virtual", "--owner", node.manifest.user, _SESSION)


def dcv_conf(present: str, port: int) -> str:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read_string(present)
    settings.read_dict({"connectivity": {"web-port": str(port)}, "security": {"authentication": '"system"'}})
    text = io.StringIO()
    settings.write(text, space_around_delimiters=False)
    return text.getvalue()
