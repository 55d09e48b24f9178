"""A node's own name, and how it finds the others'."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from muster.agent import layout
from muster.agent.boot import services
from muster.agent.boot.node import Node
from muster.agent.boot.system import BootError, run, wait_for, write

_HOSTS = Path("/etc/hosts")
_RESOLV_CONF = Path("/etc/resolv.conf")
_MARK = "# muster"
_ASSIGNMENT_SECONDS = 300


def take_slurm_name(node: Node) -> None:
    name = wait_for(lambda: _assigned(node.instance_id), _ASSIGNMENT_SECONDS)
    if not name:
        raise BootError(f"the head node did not give {node.instance_id} a Slurm node in {_ASSIGNMENT_SECONDS} s")
    write(layout.SLURMD_SETTINGS, f"NODE={name}\n")
    if node.manifest.ec2_hostnames:
        return
    run("hostnamectl", "set-hostname", name)
    write("/etc/cloud/cloud.cfg.d/90-muster.cfg", "preserve_hostname: true\n")
    full = f"{name}.{node.manifest.dns.domain} " if node.manifest.dns else ""
    others = [line for line in _HOSTS.read_text().splitlines() if not line.endswith(_MARK)]
    write(_HOSTS, "\n".join([*others, f"{node.address} {full}{name} {_MARK}", ""]))


def _assigned(instance_id: str) -> str | None:
    # Opening the directory makes the NFS client forget that it did not find the file a moment ago.
    os.close(os.open(layout.ASSIGNMENTS, os.O_RDONLY))
    with contextlib.suppress(FileNotFoundError):
        return (layout.ASSIGNMENTS / instance_id).read_text().strip()
    return None


def search_cluster_domain(node: Node) -> None:
    """Make short node names resolve, in a way that lasts when DHCP renews its lease."""
    if not node.manifest.dns:
        return
    domain = node.manifest.dns.domain
    if services.is_active("systemd-resolved"):
        write("/etc/systemd/resolved.conf.d/muster.conf", f"[Resolve]\nDomains={domain}\n")
        services.start("systemd-resolved", "restart")
        return
    if services.is_active("NetworkManager"):
        for connection in run("nmcli", "--get-values", "UUID", "connection", "show", "--active").split():
            if run("nmcli", "--get-values", "ipv4.method", "connection", "show", connection).strip() == "auto":
                run("nmcli", "connection", "modify", connection, "ipv4.dns-search", domain)
                device = run("nmcli", "--get-values", "GENERAL.DEVICES", "connection", "show", connection)
                run("nmcli", "device", "reapply", device.strip())
        return
    dhclient, line = Path("/etc/dhcp/dhclient.conf"), f'append domain-search "{domain}";\n'
    if dhclient.exists() and line not in dhclient.read_text():
        write(dhclient, f"{dhclient.read_text()}\n{line}")
    _RESOLV_CONF.write_text(searching(_RESOLV_CONF.read_text(), domain))


def searching(resolv_conf: str, domain: str) -> str:
    lines = resolv_conf.splitlines()
    known = next((line.split()[1:] for line in reversed(lines) if line.startswith("search")), [])
    search = " ".join(dict.fromkeys(["search", domain, *known]))
    return "\n".join([*(line for line in lines if not line.startswith("search")), search, ""])
