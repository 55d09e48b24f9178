"""A node's role and instance profile."""

from collections.abc import Iterator, Sequence

from muster.blueprint import Blueprint, Iam
from muster.targets.pieces.template import STACK_SUFFIX, Json, Template, Value, arn, given, join, ref


def allow(sid: str, actions: Sequence[str], resources: Sequence[Value], condition: Json | None = None) -> Json:
    statement = {"Sid": sid, "Effect": "Allow", "Action": list(actions), "Resource": list(resources)}
    return given(statement | {"Condition": condition})


def s3_arn(*path: Value) -> Value:
    return arn("s3", *path, region=False, account=False)


def role_path(blueprint: Blueprint, kind: str) -> Value:
    """Roles are told apart by path, so the head node can be allowed to pass those of compute nodes and no others."""
    folder, _, _ = (blueprint.spec.iam.resource_prefix or "").rpartition("/")
    return join(f"{folder or '/muster'}/", ref("AWS::Region"), f"/{blueprint.name}/{kind}/")


def add_profile(
    template: Template, blueprint: Blueprint, iam: Iam, *, prefix: str, kind: str, owner: str, needs: Sequence[Json]
) -> Json:
    """Add whichever of `<prefix>Role` and `<prefix>Profile` the file does not supply. Gives `IamInstanceProfile`."""
    if iam.instance_profile:
        return {"Arn": iam.instance_profile}
    path, name = role_path(blueprint, kind), _name(blueprint, owner)
    role: Value = (iam.instance_role or "").rpartition("/")[2]
    if not role:
        service = {"Fn::Sub": "ec2.${AWS::URLSuffix}"} if blueprint.partition != "aws" else "ec2.amazonaws.com"
        trust = {"Effect": "Allow", "Principal": {"Service": service}, "Action": "sts:AssumeRole"}
        properties: Json = {
            "RoleName": name,
            "Path": path,
            "AssumeRolePolicyDocument": _document([trust]),
            "PermissionsBoundary": blueprint.spec.iam.permissions_boundary,
            "ManagedPolicyArns": list(dict.fromkeys(iam.policies)),
            "Policies": [{"PolicyName": "muster", "PolicyDocument": _document([*needs, *_s3_access(iam)])}],
        }
        role = template.add(f"{prefix}Role", "IAM::Role", properties)
    properties = {"InstanceProfileName": name, "Path": path, "Roles": [role]}
    return {"Name": template.add(f"{prefix}Profile", "IAM::InstanceProfile", properties)}


def _name(blueprint: Blueprint, owner: str) -> Value | None:
    """None lets CloudFormation choose. A name is unique in the whole account, and at most 64 characters."""
    start = (blueprint.spec.iam.resource_prefix or "").rpartition("/")[2]
    if not start:
        return None
    return join(f"{start}{blueprint.name}-{owner}"[:51] + "-", STACK_SUFFIX)


def _document(statements: Sequence[Json]) -> Json:
    return {"Version": "2012-10-17", "Statement": list(statements)}


def _s3_access(iam: Iam) -> Iterator[Json]:
    for sid, actions, write in (("ReadBuckets", ["s3:Get*", "s3:List*"], False), ("WriteBuckets", ["s3:*"], True)):
        paths = [
            path
            for access in iam.s3_access
            if access.enable_write_access == write
            for path in ([f"{access.bucket_name}/{access.key_name}"] if access.key_name else _whole(access.bucket_name))
        ]
        if paths:
            yield allow(sid, actions, [s3_arn(path) for path in dict.fromkeys(paths)])


def _whole(bucket: str) -> list[str]:
    return [bucket] if bucket == "*" else [bucket, f"{bucket}/*"]
