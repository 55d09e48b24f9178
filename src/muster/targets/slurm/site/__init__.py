"""What a cluster with many users has: login nodes, a directory, accounting."""

from muster.agent.manifest.site import Site
from muster.findings import KeyPath
from muster.targets.slurm.draft import Draft

NOT_YET: tuple[KeyPath, ...] = (
    ("LoginNodes",),
    ("DirectoryService",),
    ("HeadNode", "Dcv", "Enabled"),
    ("DeploymentSettings", "DisableSudoAccessForDefaultUser"),
    *(("Scheduling", "SlurmSettings", key) for key in ("Database", "ExternalSlurmdbd", "MungeKeySecretArn")),
)


def add(draft: Draft) -> Site:
    return Site()
