"""How clusters are doing."""

import msgspec

from muster.agent import tags
from muster.agent.fleet.status import STATUS_KEY, Status
from muster.agent.manifest import codec
from muster.aws.account import Account
from muster.aws.instances import Instance, instances_of
from muster.operations import clusters, failure
from muster.targets import cluster_prefix

_STATES = {
    "REVIEW_IN_PROGRESS": "proposed",
    "CREATE_IN_PROGRESS": "creating",
    "CREATE_COMPLETE": "ready",
    "UPDATE_COMPLETE": "ready",
    "UPDATE_IN_PROGRESS": "updating",
    "DELETE_IN_PROGRESS": "deleting",
}


class Summary(msgspec.Struct, frozen=True):
    name: str
    region: str
    state: str
    stack_status: str


class Detail(Summary, frozen=True):
    head_node: Instance | None
    compute_instances: list[Instance]
    fleet: Status | None
    """The head node's latest report, which is as old as its `updated` says."""
    failure: str


def summaries(account: Account) -> list[Summary]:
    found = clusters.all_stacks(account)
    return [Summary(stack.name, account.region, _STATES.get(stack.status, "failed"), stack.status) for stack in found]


def detail(account: Account, name: str) -> Detail:
    cluster = clusters.require(account, name)
    stack, bucket, instances = cluster.stack, cluster.bucket(account), instances_of(account, name)
    report = bucket.get(f"{cluster_prefix(name)}/{STATUS_KEY}")
    state = _STATES.get(stack.status, "failed")
    never_came_up = stack.status.startswith(("CREATE_FAILED", "ROLLBACK_"))
    return Detail(
        name,
        account.region,
        state,
        stack.status,
        head_node=next((instance for instance in instances if instance.role == tags.HEAD_ROLE), None),
        compute_instances=[instance for instance in instances if instance.role == tags.COMPUTE_ROLE],
        fleet=codec.loads(Status, report.decode()) if report else None,
        failure=failure.explain(account, name, stack.id, bucket).message if never_came_up else "",
    )
