"""Planning an update with no AWS."""

import json

from muster.agent.fleet.status import NodeStatus, QueueStatus, Status
from muster.facts import Facts
from muster.facts.compute import Image
from muster.operations import plan
from tests.blueprint.sample import SUBNET_A
from tests.targets.bundles import bundle_of

EBS = "S: {Name: data, StorageType: Ebs, MountDir: /data}"
EFS = "S: {Name: data, StorageType: Efs, MountDir: /data}"
LUSTRE = "S: {Name: data, StorageType: FsxLustre, MountDir: /data, FsxLustreSettings: {StorageCapacity: 1200}}"
SECOND = f"Q2: {{Name: other, Networking: {{SubnetIds: [{SUBNET_A}]}}}}"
SECOND += "; Q2.ComputeResources: [{Name: n, InstanceType: c5.large}]"
POOL = f"P: {{Name: front, InstanceType: t3.large, Count: 1, Networking: {{SubnetIds: [{SUBNET_A}]}}}}"
DRAIN, TERMINATE = (f"SS.QueueUpdateStrategy: {name}" for name in ("DRAIN", "TERMINATE"))


def facts(image="ami-11111111", gib=40):
    return Facts(
        official_images={"x86_64": Image(id=image, architecture="x86_64", root_device="/dev/xvda", root_gib=gib)}
    )


def status(*stopped):
    nodes = {name: NodeStatus("busy", "i-1") for name in ("main-dy-nodes-1", "main-dy-nodes-9", "other-dy-n-1")}
    nodes["main-dy-nodes-1"] = NodeStatus("idle", "i-2")
    return Status(
        queues={
            name: QueueStatus("stopped" if name in stopped else "running", running_jobs=2) for name in ("main", "other")
        },
        nodes={name: node for name, node in nodes.items() if name.partition("-")[0] not in stopped},
    )


def deployed(bundle, stopped=()):
    files = bundle.files()
    return reopened(json.loads(files["template.json"]), json.loads(files["manifest.json"]), stopped)


def reopened(template, manifest, stopped=()):
    ids = {name: f"id-{name}" for name in template["Resources"]}
    return plan.Deployed(template=template, manifest=manifest, physical_ids=ids, status=status(*stopped))


def planned(base, change, *, stopped=(), **options):
    """From the sample cluster with `base`, to that with `change` too."""
    before = deployed(bundle_of(base, facts()), stopped)
    return plan.update(before, bundle_of(f"{base}; {change}", facts()), **options)
