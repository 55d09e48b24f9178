"""What this target cannot honour. It is refused, never ignored."""

from collections.abc import Iterator
from typing import Any

import msgspec

from muster.blueprint import Blueprint
from muster.findings import Finding, KeyPath, error, format_path
from muster.targets.slurm import site, storage

RULE = "not-supported"

_QUEUE = ("Scheduling", "SlurmQueues", "*")
_RESOURCE = (*_QUEUE, "ComputeResources", "*")
_SLURM = ("Scheduling", "SlurmSettings")
_NOT_YET: tuple[KeyPath, ...] = (
    *storage.NOT_YET,
    *site.NOT_YET,
    ("HeadNode", "Networking", "Proxy"),
    (*_QUEUE, "Networking", "Proxy"),
    (*_QUEUE, "HealthChecks"),
    (*_RESOURCE, "HealthChecks"),
    (*_RESOURCE, "LaunchTemplateOverrides"),
    (*_SLURM, "CustomSlurmSettingsIncludeFile"),
    (*_SLURM, "Dns", "HostedZoneId"),
    (*_SLURM, "Dns", "UseEc2Hostnames"),
    ("Monitoring", "Logs"),
    ("AdditionalResources",),
    ("AdditionalPackages",),
    ("DeploymentSettings", "LambdaFunctionsVpcConfig"),
    ("Iam", "Roles"),
    *(("DevSettings", key) for key in ("Cookbook", "NodePackage", "AwsBatchCliPackage", "ClusterTemplate")),
    ("DevSettings", "ComputeStartupTimeMetricEnabled"),
)


def unsupported(blueprint: Blueprint) -> Iterator[Finding]:
    if blueprint.spec.scheduling.scheduler != "slurm":
        fix = "use `Scheduler: slurm` with SlurmQueues"
        yield error(("Scheduling", "Scheduler"), "Muster cannot deploy on AWS Batch yet", fix=fix, rule=RULE)
        return
    written = msgspec.to_builtins(blueprint.spec)
    for pattern in _NOT_YET:
        for path in _matches(written, pattern):
            message = f"Muster reads {format_path(path)}, but cannot deploy it yet"
            yield error(path, message, fix="remove it to deploy without it", rule=RULE)
    for group in blueprint.compute_groups:
        if not group.hardware or len(group.hardware) < len(group.instance_types):
            path = next((choice.path for choice in group.instance_types if not choice.hardware), group.path)
            message = "Slurm must be told the CPUs and memory of these nodes, and their instance type is not known"
            yield error(path, message, fix="add --online, so that EC2 is asked", rule=RULE)


def _matches(node: Any, pattern: KeyPath, path: KeyPath = ()) -> Iterator[KeyPath]:
    """The paths at which a value other than the default is given."""
    if not pattern:
        if node:
            yield path
    elif pattern[0] == "*":
        for index, item in enumerate(node):
            yield from _matches(item, pattern[1:], (*path, index))
    elif pattern[0] in node:
        yield from _matches(node[pattern[0]], pattern[1:], (*path, pattern[0]))
