"""Reaching the outside through the site's HTTP proxy."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from muster.agent import layout
from muster.agent.boot.node import Node
from muster.agent.boot.system import write


def tell_the_system(node: Node) -> None:
    """For users' shells and the package manager. The agent sets its own environment."""
    if not (address := node.launch.proxy):
        return
    exports = (f"export {name}={shlex.quote(value)}\n" for name, value in layout.proxy_variables(address).items())
    write("/etc/profile.d/proxy.sh", "".join(exports))
    if Path("/etc/apt/apt.conf.d").is_dir():
        write(
            "/etc/apt/apt.conf.d/90muster-proxy",
            "".join(f'Acquire::{s}::Proxy "{address}";\n' for s in ("http", "https")),
        )
    if (yum := Path("/etc/yum.conf")).exists():
        others = re.sub(r"(?m)^proxy=.*\n?", "", yum.read_text())
        write(yum.resolve(), others.replace("[main]\n", f"[main]\nproxy={address}\n", 1))
