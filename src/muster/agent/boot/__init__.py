"""Booting a node. Every boot runs every step, so each must be safe to repeat.

The order is ParallelCluster's, since users' scripts depend on it.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable

from muster.agent import layout
from muster.agent.boot import access, cfnconfig, hardware, munge, names, outcome, probe, services, shares, slurm
from muster.agent.boot.node import Node

Step = Callable[[Node], None]

HEAD: tuple[Step, ...] = (
    probe.check_image,
    services.boot_again_after_reboot,
    shares.publish_manifest,
    cfnconfig.write,
    hardware.tune,
    hardware.route_extra_interfaces,
    access.restrict_metadata,
    access.trust_cluster_hosts,
    access.give_user_a_key,
    names.search_cluster_domain,
    hardware.start_gpus,
    munge.start,
    slurm.configure,
    shares.export,
    slurm.start_controller,
    slurm.start_fleet,
    slurm.await_static_nodes,
)
COMPUTE: tuple[Step, ...] = (
    probe.check_image,
    services.boot_again_after_reboot,
    shares.mount,
    cfnconfig.write,
    hardware.tune,
    hardware.route_extra_interfaces,
    access.trust_cluster_hosts,
    names.take_slurm_name,
    names.search_cluster_domain,
    hardware.start_gpus,
    munge.start,
    slurm.start_daemon,
    slurm.watch_head_node,
)


def boot() -> int:
    for folder in (layout.LOGS, layout.STATE):
        folder.mkdir(parents=True, exist_ok=True)
    # Standard output is the instance's console, which can be read when nothing else of the node can.
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stdout), logging.FileHandler(layout.BOOT_LOG)]
    logging.basicConfig(handlers=handlers, format="%(asctime)s muster: %(message)s")
    logging.getLogger("muster").setLevel(logging.INFO)
    node = Node()
    for step in HEAD if node.is_head else COMPUTE:
        name = f"{step.__module__.rpartition('.')[2]}.{step.__name__}"
        logging.getLogger("muster").info("%s", name)
        try:
            step(node)
        except Exception as fault:
            outcome.fail(node, name, fault)
            return 1
    outcome.succeed(node)
    return 0
