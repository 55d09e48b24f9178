"""Asking the head node to stop or start every queue without waiting for it, and seeing how far it has got."""

import time
import uuid
from typing import Literal

import msgspec

from muster.agent.fleet.status import Order, QueueState, Request, Status
from muster.agent.manifest import codec
from muster.agent.manifest.fleet import REQUEST_KEY, STATUS_KEY
from muster.aws.account import Account
from muster.operations import fleet
from muster.operations.clusters import Cluster
from muster.targets import cluster_prefix

Stage = QueueState | Literal["start_requested", "starting", "stop_requested", "unknown"]


class State(msgspec.Struct, frozen=True):
    stage: Stage
    as_of: float | None = None


def state(account: Account, cluster: Cluster) -> State:
    status, request = _read(account, cluster)
    if not status or cluster.stack.status.startswith(("CREATE_FAILED", "ROLLBACK_", "DELETE_")):
        return State("unknown")
    return State(stage(status, request), status.updated)


def stage(status: Status, request: Request) -> Stage:
    orders = [(order, status.queues[name]) for name, order in request.orders.items() if name in status.queues]
    if unanswered := [order for order, queue in orders if queue.order != order.id]:
        return "start_requested" if any(order.run for order in unanswered) else "stop_requested"
    if any(order.run and queue.state == "stopped" for order, queue in orders):
        return "starting"
    return status.state


def place(account: Account, cluster: Cluster, *, run: bool) -> State:
    """A fleet that is already as wanted, in every queue, is left so."""
    plan, (status, request) = fleet.decide(account, cluster.stack.name, ()), _read(account, cluster)
    wanted: Stage = "running" if run else "stopped"
    if status and {stage(status, request), *(queue.state for queue in status.queues.values())} == {wanted}:
        return State(wanted, status.updated)
    request = Request(dict.fromkeys(plan.queues, Order(uuid.uuid4().hex, run)))
    plan.bucket.put({f"{cluster_prefix(plan.name)}/{REQUEST_KEY}": codec.dumps(request).encode()})
    return State("start_requested" if run else "stop_requested", time.time())


def _read(account: Account, cluster: Cluster) -> tuple[Status | None, Request]:
    bucket, prefix = cluster.bucket(account), cluster_prefix(cluster.stack.name)
    report, asked = bucket.get(f"{prefix}/{STATUS_KEY}"), bucket.get(f"{prefix}/{REQUEST_KEY}")
    return (
        codec.loads(Status, report.decode()) if report else None,
        codec.loads(Request, asked.decode()) if asked else Request(),
    )
