"""Reaching a cluster by SSH."""

import shlex
from collections.abc import Sequence

from muster.agent import tags
from muster.aws.account import Account
from muster.aws.instances import instances_of
from muster.errors import MusterError
from muster.operations import clusters


def destination(account: Account, name: str, *, private: bool = False) -> list[str]:
    """ssh's arguments for the default user on the head node."""
    cluster = clusters.require(account, name)
    head = next((it for it in instances_of(account, name) if it.role == tags.HEAD_ROLE), None)
    if not (head and head.state == "running" and cluster.record):
        state = f"is {head.state}" if head else "does not exist"
        raise MusterError(f"the head node of {name} {state}", fix=f"see `muster status {name}`")
    address = head.private_address if private else head.public_address or head.private_address
    # Addresses are reused from cluster to cluster, so the host key is remembered by instance.
    known = [f"-oHostKeyAlias={head.id}", "-oStrictHostKeyChecking=accept-new"]
    return [*known, f"{cluster.record.default_user}@{address}"]


def remote_command(words: Sequence[str]) -> str:
    """Run in a login shell, which has Slurm on its path. One word is a line of shell; several arrive as typed."""
    return shlex.join(["bash", "-lc", words[0] if len(words) == 1 else shlex.join(words)])
