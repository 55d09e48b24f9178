"""The SSH server's settings."""

from __future__ import annotations

from pathlib import Path

from muster.agent.boot import services
from muster.agent.boot.system import write

_CONFIG = Path("/etc/ssh/sshd_config")


def configure(*lines: str) -> None:
    """They go first in the main file, since the first value counts and older servers have no `Include`."""
    present = _CONFIG.read_text()
    if missing := [line for line in lines if f"# Set by Muster\n{line}\n" not in present]:
        write(_CONFIG, "".join(f"# Set by Muster\n{line}\n" for line in missing) + present, 0o600)
    services.start("ssh" if services.exists("ssh") else "sshd", "restart")
