"""Whether this image can be a node at all."""

from __future__ import annotations

import pwd
from pathlib import Path

from muster.agent import layout
from muster.agent.boot.node import Node
from muster.agent.boot.system import BootError, which


def check_image(node: Node) -> None:
    """Name all that is missing at once, rather than fail on each in turn, a boot at a time."""
    daemon = "slurmctld" if node.is_head else "slurmd"
    programs = ["munged", "systemctl", "ip", "ssh-keygen", "exportfs" if node.is_head else "mount.nfs"]
    files: list[Path] = [layout.SLURM / "sbin" / daemon, layout.SLURM_BIN / "scontrol"] if node.is_head else []
    accounts = {account.pw_name for account in pwd.getpwall()}
    missing = [
        *(str(file) for file in files if not file.exists()),
        *(program for program in programs if not which(program)),
        *(f"the user {name}" for name in ("slurm", "munge") if name not in accounts),
    ]
    _require(missing)


def check_for_site(node: Node) -> None:
    """What only some clusters need. All but the head node must first mount the manifest to know."""
    site, slurmdbd = node.manifest.site, layout.SLURM / "sbin/slurmdbd"
    programs = ["sssd", "setpriv"] * bool(site.directory) + ["dcv"] * (node.launch.group in site.desktop_ports)
    programs += ["iptables"] * bool(node.setup.metadata_users)
    missing = [program for program in programs if not which(program)]
    if node.is_head and site.accounting and site.accounting.database and not slurmdbd.exists():
        missing.append(str(slurmdbd))
    _require(missing)


def _require(missing: list[str]) -> None:
    if missing:
        raise BootError(f"the image lacks {', '.join(missing)}; build it from an official ParallelCluster image")
