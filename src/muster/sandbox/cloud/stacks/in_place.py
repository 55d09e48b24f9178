"""The properties that change without a new resource. Any other is an error, never a silent skip."""

import json
from collections.abc import Callable
from dataclasses import replace

from muster.sandbox.cloud.calls import Json, backend, tag_map
from muster.sandbox.cloud.site.scaling import AutoScaling, Group
from muster.sandbox.cloud.stacks.resources import permission
from muster.sandbox.cloud.stacks.stack import Made, Order
from muster.sandbox.cloud.storage import disks

TAGGED = tuple(f"AWS::EC2::{kind}" for kind in ("Instance", "NetworkInterface", "SecurityGroup", "Volume"))
"""The types to which the sandbox passes on a change of the stack's tags."""
_MODIFICATIONS_A_DAY = 4


def change(kind: str, order: Order, made: Made, before: Json, stack_tags_before: list[Json]) -> Made:
    changed = {key for key in before | order.properties if before.get(key) != order.properties.get(key)}
    modelled, modify = _CHANGES.get(kind, ("", None))
    if beyond := changed - set(modelled.split()):
        raise ValueError(f"the sandbox does not model a change of {', '.join(sorted(beyond))} in {kind}")
    if changed and modify:
        made = modify(order, made, before) or made
    if kind in TAGGED:
        ec2, old = order.client("ec2"), tag_map([*stack_tags_before, *before.get("Tags", ())])
        new = tag_map([*order.stack.tags, *order.properties.get("Tags", ())])
        if gone := [{"Key": key} for key in old if key not in new]:
            ec2.delete_tags(Resources=[made.ref], Tags=gone)
        ec2.create_tags(Resources=[made.ref], Tags=[{"Key": key, "Value": value} for key, value in new.items()])
    return made


def _launch_template(order: Order, made: Made, _: Json) -> Made:
    data = order.properties["LaunchTemplateData"]
    version = order.client("ec2").create_launch_template_version(LaunchTemplateId=made.ref, LaunchTemplateData=data)
    return replace(made, attributes={"LatestVersionNumber": str(version["LaunchTemplateVersion"]["VersionNumber"])})


def _security_group(order: Order, made: Made, before: Json) -> None:
    ec2, old = order.client("ec2"), before.get("SecurityGroupIngress", ())
    if old:
        ec2.revoke_security_group_ingress(GroupId=made.ref, IpPermissions=[*map(permission, old)])
    if new := order.properties.get("SecurityGroupIngress"):
        ec2.authorize_security_group_ingress(GroupId=made.ref, IpPermissions=[*map(permission, new)])


def _network_interface(order: Order, made: Made, _: Json) -> None:
    groups = order.properties["GroupSet"]
    order.client("ec2").modify_network_interface_attribute(NetworkInterfaceId=made.ref, Groups=groups)


def _volume(order: Order, made: Made, _: Json) -> None:
    volume = backend("ec2", order.stack.region).get_volume(made.ref)
    asked = {key: order.properties[key] for key in ("Size", "Iops", "Throughput") if key in order.properties}
    if asked.get("Size", volume.size) < volume.size:
        raise ValueError("New size cannot be smaller than existing size")
    if len(volume.modifications) >= _MODIFICATIONS_A_DAY:
        raise ValueError("You've reached the maximum modification rate per volume limit")
    order.client("ec2").modify_volume(VolumeId=made.ref, **asked)
    disks._size(disks._STORE / made.ref, volume.size)


def _role(order: Order, made: Made, before: Json) -> None:
    iam, asked, name = order.client("iam"), order.properties, {"RoleName": made.ref}
    for policy in before.get("Policies", ()):
        if policy["PolicyName"] not in [it["PolicyName"] for it in asked.get("Policies", ())]:
            iam.delete_role_policy(**name, PolicyName=policy["PolicyName"])
    for policy in asked.get("Policies", ()):
        document = json.dumps(policy["PolicyDocument"])
        iam.put_role_policy(**name, PolicyName=policy["PolicyName"], PolicyDocument=document)
    old, new = (set(it.get("ManagedPolicyArns", ())) for it in (before, asked))
    for policy in new - old:
        iam.attach_role_policy(**name, PolicyArn=policy)
    for policy in old - new:
        iam.detach_role_policy(**name, PolicyArn=policy)
    if boundary := asked.get("PermissionsBoundary"):
        iam.put_role_permissions_boundary(**name, PermissionsBoundary=boundary)
    elif "PermissionsBoundary" in before:
        iam.delete_role_permissions_boundary(**name)


def _instance_profile(order: Order, made: Made, before: Json) -> None:
    iam, name = order.client("iam"), {"InstanceProfileName": made.ref}
    iam.remove_role_from_instance_profile(**name, RoleName=before["Roles"][0])
    iam.add_role_to_instance_profile(**name, RoleName=order.properties["Roles"][0])


def _log_group(order: Order, made: Made, _: Json) -> None:
    if days := order.properties.get("RetentionInDays"):
        order.client("logs").put_retention_policy(logGroupName=made.ref, retentionInDays=days)
    else:
        order.client("logs").delete_retention_policy(logGroupName=made.ref)


def _dashboard(order: Order, made: Made, _: Json) -> None:
    order.client("cloudwatch").put_dashboard(DashboardName=made.ref, **order.properties)


def _pool(order: Order, name: str) -> Group:
    scaling: AutoScaling = order.stack.makers["AWS::AutoScaling::AutoScalingGroup"].__self__  # type: ignore[attr-defined]
    return scaling._groups[order.stack.region, name]


def _scaling_group(order: Order, made: Made, _: Json) -> None:
    """With no `UpdatePolicy`, a new launch template holds only for later launches."""
    group, asked = _pool(order, made.ref), order.properties
    group.order, group.size = order, int(asked["DesiredCapacity"])
    group.hooks |= {hook["LifecycleTransition"]: hook for hook in asked["LifecycleHookSpecificationList"]}
    staying = [member for member in list(group.members.values()) if member.state != "Terminating:Wait"]
    for member in staying[group.size :]:
        group.wait(member, "autoscaling:EC2_INSTANCE_TERMINATING")


def _lifecycle_hook(order: Order, *_: object) -> None:
    asked = order.properties
    _pool(order, asked["AutoScalingGroupName"]).hooks[asked["LifecycleTransition"]] = asked


_SCALING = "MinSize MaxSize DesiredCapacity LaunchTemplate LifecycleHookSpecificationList Tags"
_CHANGES: dict[str, tuple[str, Callable[[Order, Made, Json], Made | None] | None]] = {
    "AWS::AutoScaling::AutoScalingGroup": (_SCALING, _scaling_group),
    "AWS::AutoScaling::LifecycleHook": ("HeartbeatTimeout", _lifecycle_hook),
    "AWS::CloudWatch::Dashboard": ("DashboardBody", _dashboard),
    "AWS::EC2::Instance": ("Tags", None),
    "AWS::EC2::LaunchTemplate": ("LaunchTemplateData TagSpecifications", _launch_template),
    "AWS::EC2::NetworkInterface": ("GroupSet", _network_interface),
    "AWS::EC2::SecurityGroup": ("SecurityGroupIngress", _security_group),
    "AWS::EC2::Volume": ("Size Iops Throughput", _volume),
    "AWS::IAM::InstanceProfile": ("Roles", _instance_profile),
    "AWS::IAM::Role": ("Policies ManagedPolicyArns PermissionsBoundary", _role),
    "AWS::Logs::LogGroup": ("RetentionInDays", _log_group),
    # Nothing in the sandbox depends on these, so only the template records them.
    "AWS::EFS::FileSystem": ("ThroughputMode ProvisionedThroughputInMibps", None),
    "AWS::FSx::DataRepositoryAssociation": ("S3 ImportedFileChunkSize", None),
    "AWS::FSx::FileSystem": ("LustreConfiguration", None),
}
