"""The systemd units that only some clusters have. Like the others, they are started by `muster-boot`."""

from __future__ import annotations

from collections.abc import Sequence

from muster.agent.boot.system import run, write


def text(name: str, settings: Sequence[str]) -> str:
    return "\n".join(("[Unit]", f"Description={name}", "", "[Service]", *settings, ""))


def install(name: str, settings: Sequence[str]) -> None:
    write(f"/etc/systemd/system/{name}.service", text(name, settings))
    run("systemctl", "daemon-reload")
