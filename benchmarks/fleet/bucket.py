"""Launching against EC2's token buckets, on the simulated clock."""

import argparse
import tempfile
from pathlib import Path

from tests.fleet.simulation.clock import EPOCH
from tests.fleet.simulation.world import World, group


def launch(options: argparse.Namespace) -> dict[str, object]:
    """4,000 nodes, against the least time that the token buckets allow."""
    nodes, results = options.nodes or 4000, {}
    for strategy, size in (
        ("all-or-nothing", nodes),
        ("greedy-all-or-nothing", nodes),
        ("all-or-nothing", 100),
    ):
        with tempfile.TemporaryDirectory() as folder:
            world = World(Path(folder), group(dynamic=nodes), scaling_strategy=strategy, bootstrap_timeout=2100)
            world.latency, world.boot_time, world.ec2.lag = 0.25, 120, 2
            bucket = world.ec2.buckets["launched"]
            least = (nodes - bucket.size) / bucket.refill
            jobs = [world.slurm.submit("q", size=size, seconds=86400) for _ in range(nodes // size)]
            assert world.run(2 * least, until=lambda world=world: len(world.ec2.instances) >= nodes)
            taken = world.clock.now - EPOCH
            assert world.run(300, until=lambda jobs=jobs: all(job.state == "RUNNING" for job in jobs))
            results[f"{strategy}, jobs of {size}"] = {
                "seconds": round(taken, 1),
                "least_seconds": least,
                "over_percent": round(100 * (taken / least - 1), 2),
                "instances": len(world.ec2.instances),
                "requests": world.ec2.calls["create_fleet"],
                "throttled": world.ec2.calls["throttled"],
                "requeues": sum(job.restarts for job in jobs),
            }
    return results
