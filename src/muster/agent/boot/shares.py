"""The directories that the head node shares with the rest of the cluster over NFS."""

from __future__ import annotations

import os
import re
from pathlib import Path

from muster.agent import layout
from muster.agent.boot import services
from muster.agent.boot.node import Node
from muster.agent.boot.system import BootError, directory, run, wait_for, write
from muster.agent.manifest import codec

_MOUNT_SECONDS = 300


def _directories(node: Node) -> list[Path]:
    optional = [Path("/opt/intel")] if Path("/opt/intel").is_dir() else []
    return [layout.SHARED, layout.SLURM, Path("/home"), *optional]


def publish_manifest(node: Node) -> None:
    write(layout.MANIFEST, codec.dumps(node.manifest))
    write(layout.SHARED / "cluster-config.yaml", node.manifest.cluster_file)
    directory(layout.ASSIGNMENTS)
    directory(layout.BOOT_FAILURES)


def export(node: Node) -> None:
    clients = " ".join(f"{network}(rw,sync,no_root_squash,no_subtree_check)" for network in node.networks)
    write("/etc/exports.d/muster.exports", "".join(f"{_octal(path)} {clients}\n" for path in _directories(node)))
    threads = min(max(4 * (os.cpu_count() or 1), 8), 256)
    write("/etc/nfs.conf.d/muster.conf", f"[nfsd]\nthreads={threads}\n")
    services.start("nfs-server", "restart")
    run("exportfs", "-r")


def _octal(path: Path) -> str:
    """As exports(5) spells the bytes that it would otherwise read as syntax."""
    return re.sub(rb"[^\w/.-]", lambda byte: b"\\%03o" % byte[0][0], bytes(path)).decode()


def mount(node: Node) -> None:
    for path in _directories(node):
        mount_once(f"{node.launch.head_address}:{path}", path, "nfs", "hard,_netdev,noatime")


def is_mounted(path: Path) -> bool:
    escaped = re.sub(r"[ \t\n\\]", lambda space: f"\\{ord(space[0]):03o}", str(path.resolve()))
    return any(line.split(" ")[4] == escaped for line in Path("/proc/self/mountinfo").read_text().splitlines())


def mount_once(source: str, path: Path, kind: str, options: str) -> None:
    """Mount a network file system unless it is there, waiting for a server that is still starting."""
    path.mkdir(parents=True, exist_ok=True)
    faults: list[BootError] = []

    def attempt() -> bool:
        try:
            return is_mounted(path) or run("mount", "-t", kind, "-o", options, source, path, timeout=60) is not None
        except BootError as fault:
            faults.append(fault)
            return False

    if not wait_for(attempt, _MOUNT_SECONDS, slowest=10):
        raise BootError(f"could not mount {source}; do the security groups let this node reach it? {faults[-1]}")
