"""Removing a cluster, with the instances and records that its head node made."""

import time

import msgspec

from muster.agent import tags
from muster.aws import instances
from muster.aws.account import Account
from muster.aws.bucket import Bucket
from muster.aws.instances import Instance
from muster.aws.stacks import Stacks, polling
from muster.errors import MusterError
from muster.operations import clusters, failure
from muster.operations.clusters import Cluster, Progress
from muster.targets import cluster_prefix

_SWEEP_SECONDS = 20
"""How often to look, while the stack is deleted, for instances that EC2's listing had not yet shown."""


class Plan(msgspec.Struct, frozen=True):
    name: str
    cluster: Cluster | None
    """None if only leftovers remain, as after an interrupted `up` or `down`."""
    instances: list[Instance]


def decide(account: Account, name: str) -> Plan:
    plan = Plan(name, clusters.find(account, name), instances.instances_of(account, name))
    if not (plan.cluster or plan.instances or Bucket(account).keys(f"{cluster_prefix(name)}/")):
        raise clusters.no_such_cluster(account, name)
    return plan


def carry_out(account: Account, plan: Plan, progress: Progress) -> None:
    if plan.cluster:
        _delete_stack(account, plan.cluster, progress)
    for _ in polling():
        if not _terminate(account, plan.name):
            break
        progress("Terminating instances", 0)
    bucket = plan.cluster.bucket(account) if plan.cluster else Bucket(account)
    bucket.delete(bucket.keys(f"{cluster_prefix(plan.name)}/"))


def _terminate(account: Account, name: str) -> list[Instance]:
    """Gives those that were still there. The head node goes first, or it would replace the others."""
    found = instances.instances_of(account, name)
    live = sorted((it for it in found if it.state != "shutting-down"), key=lambda it: it.role != tags.HEAD_ROLE)
    instances.terminate(account, [instance.id for instance in live])
    return found


def _delete_stack(account: Account, cluster: Cluster, progress: Progress) -> None:
    stacks, stack = Stacks(account), cluster.stack

    def sweep() -> None:
        _terminate(account, stack.name)
        for zone in stacks.physical_ids(stack, "AWS::Route53::HostedZone"):
            instances.delete_addresses(account, zone)
        if cluster.record and cluster.record.borrowed_zone:
            instances.delete_addresses(account, cluster.record.borrowed_zone, below=stack.name.lower())

    # The head node may launch an instance or add a record in its last moments, which fails a first attempt.
    for _ in range(2):
        progress("Terminating instances", 0)
        sweep()
        now = stacks.find(stack.id)
        if now and now.status.endswith("ROLLBACK_IN_PROGRESS"):
            for _ in clusters.follow(account, stack.id):
                progress("Rolling back", 0)
        history = stacks.events(stack.id)
        total = len({event.resource for event in history if not event.of_stack}) or 1
        stacks.delete(stack)
        gone, swept = 0, time.monotonic()
        for events in clusters.follow(account, stack.id, history[-1].id if history else ""):
            gone += sum(event.status == "DELETE_COMPLETE" for event in events)
            progress("Deleting the stack", min(gone / total, 1))
            if time.monotonic() - swept > _SWEEP_SECONDS:
                _terminate(account, stack.name)
                swept = time.monotonic()
        if not stacks.find(stack.name):
            return
    cause = failure.first_cause(account, stack.id, "DELETE")
    raise MusterError(
        f"{stack.name} could not be deleted" + (f": {cause.resource} ({cause.kind}) remains" if cause else ""),
        details=cause.reason if cause else "",
        fix=f"remove what holds it, then run `muster down {stack.name}` again",
    )
