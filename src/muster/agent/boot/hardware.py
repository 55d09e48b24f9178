"""Processors, network cards and GPUs."""

from __future__ import annotations

import ipaddress
import re
from pathlib import Path

from muster.agent import metadata
from muster.agent.boot import services
from muster.agent.boot.node import Node
from muster.agent.boot.system import BootError, log, run, succeeds, which

_CPUS = Path("/sys/devices/system/cpu")
_FIRST_ROUTING_TABLE = 1000


def tune(node: Node) -> None:
    if not node.setup.multithreading:
        turn_off_multithreading(_CPUS)
    settings: dict[str, int] = {}
    if node.is_head:
        # Thousands of nodes connect to slurmctld and to NFS at once.
        settings |= {"net.core.somaxconn": 65535, "net.ipv4.tcp_max_syn_backlog": 65535}
    if node.setup.efa:
        # libfabric's shared-memory transport reads other ranks' memory, which Ubuntu forbids by default.
        settings["kernel.yama.ptrace_scope"] = 0
    for name, value in settings.items():
        if not succeeds("sysctl", "-w", f"{name}={value}"):
            log.info("this kernel does not take %s", name)


def turn_off_multithreading(cpus: Path) -> None:
    """Take each core's further threads offline. EC2's `CpuOptions` would not suit a list of types, nor bare metal."""
    control = cpus / "smt/control"
    if control.exists() and control.read_text().strip() in ("on", "off", "forceoff"):
        if control.read_text().strip() == "on":
            control.write_text("off\n")
        return
    siblings = {file.parents[1]: file.read_text() for file in cpus.glob("cpu[0-9]*/topology/thread_siblings_list")}
    for cpu, threads in siblings.items():
        if cpu.name != "cpu" + re.split("[,-]", threads.strip())[0]:
            (cpu / "online").write_text("0\n")


def route_extra_interfaces(node: Node) -> None:
    """Send replies out of the card that the request came in by, since a VPC drops packets with a foreign source."""
    macs = [mac.rstrip("/") for mac in (metadata.get("network/interfaces/macs/") or "").split()]
    devices = {file.read_text().strip(): file.parent.name for file in Path("/sys/class/net").glob("*/address")}
    for table, mac in enumerate(sorted(macs), _FIRST_ROUTING_TABLE):
        # An `efa-only` interface has neither a device nor an address.
        address = (metadata.get(f"network/interfaces/macs/{mac}/local-ipv4s") or "").partition("\n")[0]
        if mac in devices and address and address != node.address:
            subnet = ipaddress.ip_network(metadata.get(f"network/interfaces/macs/{mac}/subnet-ipv4-cidr-block") or "")
            device = ("dev", devices[mac])
            run("ip", "link", "set", *device, "up")
            run("ip", "address", "replace", f"{address}/{subnet.prefixlen}", *device, "noprefixroute")
            run("ip", "route", "replace", str(subnet), *device, "src", address, "table", str(table))
            run("ip", "route", "replace", "default", "via", str(subnet[1]), *device, "table", str(table))
            rule = ("from", address, "table", str(table), "priority", str(table))
            succeeds("ip", "rule", "del", *rule)
            run("ip", "rule", "add", *rule)


def start_gpus(node: Node) -> None:
    """Make the device files, which slurmd checks against gres.conf."""
    if not node.setup.gpus:
        return
    if not which("nvidia-smi"):
        if node.is_head:
            return
        raise BootError("the instance has GPUs, and the image has no NVIDIA driver")
    run("modprobe", "nvidia-uvm")
    run("nvidia-smi", "-pm", "1")
    # Kernels from 5.12 need no module to let EFA write into a GPU's memory, and their images may have none.
    if node.setup.gpu_direct and not succeeds("modprobe", "efa_nv_peermem"):
        log.info("the image has no efa_nv_peermem, so GPUDirect RDMA depends on the kernel's DMA-BUF")
    switches = list(Path("/proc/driver/nvidia-nvswitch/devices").glob("*"))
    # From B200 on, the switches are behind InfiniBand bridges, which only the PCI ids give away.
    bridges = [file for file in Path("/sys/bus/pci/devices").glob("*/device") if file.read_text().strip() == "0x1021"]
    if switches or bridges:
        services.start("nvidia-fabricmanager")
