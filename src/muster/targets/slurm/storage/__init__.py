"""Shared storage."""

from muster.agent.manifest.storage import Storage
from muster.findings import KeyPath
from muster.targets.slurm.draft import Draft

NOT_YET: tuple[KeyPath, ...] = (
    ("SharedStorage",),
    ("HeadNode", "SharedStorageType"),
    ("HeadNode", "SharedStorageEfsSettings"),
    ("HeadNode", "LocalStorage", "EphemeralVolume"),
    ("Scheduling", "SlurmQueues", "*", "ComputeSettings", "LocalStorage", "EphemeralVolume"),
    ("DeploymentSettings", "DefaultUserHome"),
)


def add(draft: Draft) -> Storage:
    return Storage()
