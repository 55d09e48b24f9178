"""Creating a cluster. Killed at any point, it leaves something that another `up` resumes or `down` removes."""

from typing import Literal

import msgspec

from muster.aws.account import Account
from muster.aws.bucket import Bucket
from muster.aws.stacks import Stacks
from muster.errors import MusterError
from muster.operations import clusters, down, failure
from muster.operations.clusters import Progress
from muster.targets import BUCKET_PARAMETER, Bundle, cluster_prefix

_WRECKED = ("CREATE_FAILED", "ROLLBACK_", "DELETE_")


class Plan(msgspec.Struct, frozen=True):
    action: Literal["create", "replace", "resume", "nothing"]
    """`replace` first removes a cluster that failed to come up, or is being deleted."""
    bundle: Bundle
    stack_id: str = ""


def decide(account: Account, bundle: Bundle) -> Plan:
    name = bundle.cluster
    if unknown := [text for text in bundle.assumptions if text.startswith("the parameter")]:
        raise MusterError(
            f"AWS did not tell all that {name} needs",
            details="\n".join(text.partition(": ")[2] for text in unknown),
            fix="`muster check --online` says which look-up failed",
        )
    cluster = clusters.find(account, name)
    if not cluster or cluster.stack.status == "REVIEW_IN_PROGRESS":
        return Plan("create", bundle)
    stack = cluster.stack
    if stack.status.startswith(_WRECKED):
        return Plan("replace", bundle, stack.id)
    if Stacks(account).template(stack) != bundle.template:
        raise MusterError(
            f"{name} exists and differs from this file, and Muster cannot update a cluster yet",
            fix=f"give the new one another --name, or first `muster down {name}`",
        )
    return Plan("resume" if stack.busy else "nothing", bundle, stack.id)


def carry_out(account: Account, plan: Plan, progress: Progress, *, keep_failed: bool = False) -> None:
    if plan.action == "nothing":
        return
    bundle, bucket = plan.bundle, Bucket(account, plan.bundle.bucket)
    if plan.action == "replace":
        down.carry_out(account, down.decide(account, bundle.cluster), progress)
    stack_id = plan.stack_id if plan.action == "resume" else _submit(account, bundle, bucket, progress, keep_failed)
    if _await_creation(account, stack_id, len(bundle.template["Resources"]), progress):
        return
    fault = failure.explain(account, bundle.cluster, stack_id, bucket)
    if not keep_failed:
        try:
            # Compute instances would keep the rollback from deleting their security group.
            down.carry_out(account, down.decide(account, bundle.cluster), progress)
        except MusterError as second:
            fault.details += f"\nWhat had been created was not all removed: {second.message}"
    raise fault


def _submit(account: Account, bundle: Bundle, bucket: Bucket, progress: Progress, keep_failed: bool) -> str:
    progress(f"Uploading to s3://{bucket.name}", 0)
    bucket.prepare()
    # An earlier cluster of this name may have left its status, a request or a failure.
    bucket.delete([key for key in bucket.keys(f"{cluster_prefix(bundle.cluster)}/") if "/artifacts/" not in key])
    bucket.put({artifact.key: artifact.body for artifact in bundle.artifacts})
    progress("Submitting a change set", 0)
    url, parameters = bucket.url(bundle.artifacts[0].key), {BUCKET_PARAMETER: bucket.name}
    return Stacks(account).create(bundle.cluster, url, parameters, bundle.tags, roll_back=not keep_failed)


def _await_creation(account: Account, stack_id: str, resources: int, progress: Progress) -> bool:
    """False as soon as the stack has failed, without waiting for it to roll back."""
    done, open_ = set[str](), dict[str, None]()
    for events in clusters.follow(account, stack_id):
        for event in events:
            if event.of_stack and event.status not in ("REVIEW_IN_PROGRESS", "CREATE_IN_PROGRESS"):
                return event.status == "CREATE_COMPLETE"
            if event.status == "CREATE_COMPLETE":
                done.add(event.resource)
            elif not event.of_stack:
                open_[event.resource] = None
        if waiting := [name for name in open_ if name not in done]:
            booting = "HeadNodeReady" in waiting
            progress("Booting the head node" if booting else f"Creating {waiting[0]}", len(done) / resources)
    return False
