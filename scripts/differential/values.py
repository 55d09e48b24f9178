"""Values for keys that name something in the account: first one that exists, then others that a mutation may try.

`@name@` stands for the id that the world gives a resource. A key is looked up with its parent first, then alone.
"""

from typing import Any

from scripts.differential import additions

_IAM = "arn:aws:iam::123456789012:"
_GROUPS = ["@group_0@", "@closed_group@", "@foreign_group@", "sg-0000dead"]
_SCRIPTS = [
    "s3://near-bucket/script.sh",
    "s3://near-bucket/none.sh",
    "s3://near-bucket",
    "script.sh",
    "ftp://a.example/b",
]
_PREFIXES = ["s3://near-bucket/data", "s3://far-bucket/data", "s3://no-bucket/data", "near-bucket"]
_NO_SECRET = f"arn:aws:secretsmanager:{additions.REGION}:123456789012:secret:none-AbCdEf"

REFERENCES: dict[str, list[Any]] = {
    "Region": [additions.REGION],
    "SubnetId": ["@head_subnet@", "@subnet_1@", "@public_subnet@", "@foreign_subnet@", "subnet-0000dead"],
    "SubnetIds": ["@subnet_0@", "@subnet_1@", "@subnet_2@", "@public_subnet@", "@foreign_subnet@", "subnet-0000dead"],
    "SecurityGroups": _GROUPS,
    "AdditionalSecurityGroups": _GROUPS,
    "SecurityGroupIds": _GROUPS,
    "Ssh.KeyName": ["ed25519", "rsa", "none"],
    "CustomAmi": [*additions.CUSTOM_IMAGES.values(), "ami-0000dead"],
    "PlacementGroup.Name": ["near", "far", "none"],
    "PlacementGroup.Id": ["near", "far", "none"],
    "Script": _SCRIPTS,
    "AdditionalResources": _SCRIPTS,
    "CustomSlurmSettingsIncludeFile": _SCRIPTS,
    "InstanceRole": ["@role@", f"{_IAM}role/none"],
    "LambdaFunctionsRole": ["@role@", f"{_IAM}role/none"],
    "InstanceProfile": ["@profile@", f"{_IAM}instance-profile/none"],
    "PermissionsBoundary": [f"{_IAM}policy/boundary", f"{_IAM}policy/none"],
    "KmsKeyId": ["@kms_key@", "00000000-0000-0000-0000-000000000000"],
    "SnapshotId": ["@snapshot@", "snap-0000dead"],
    "EbsSettings.VolumeId": ["@volume@", "@far_volume@", "vol-0000dead"],
    "EfsSettings.FileSystemId": ["@efs@", "@closed_efs@", "@far_efs@", "fs-0000dead"],
    "AccessPointId": ["@access_point@"],
    "FsxLustreSettings.FileSystemId": [additions.FSX["LUSTRE"], additions.CLOSED_LUSTRE, "fs-0000000000000dead"],
    "FsxOntapSettings.VolumeId": ["fsvol-0000000000000000b", "fsvol-0000000000000dead"],
    "FsxOpenZfsSettings.VolumeId": ["fsvol-0000000000000000c", "fsvol-0000000000000dead"],
    "FileCacheId": [additions.CACHE, "fc-0000000000000dead"],
    "BackupId": [additions.BACKUP, "backup-0000000000000dead"],
    "ImportPath": _PREFIXES,
    "ExportPath": _PREFIXES,
    "DataRepositoryPath": _PREFIXES,
    "CustomS3Bucket": ["near-bucket", "far-bucket", "unversioned-bucket", "no-bucket"],
    "PasswordSecretArn": ["@secret@", _NO_SECRET],
    "MungeKeySecretArn": ["@secret@", "@short_secret@", _NO_SECRET, "@role@"],
    "HostedZoneId": ["@zone@", "@foreign_zone@", "ZNONE"],
    "LaunchTemplateId": ["@interfaces_template@", "@key_template@", "lt-0000000000000dead"],
}

TEXTS: dict[str, list[Any]] = {
    "Name": ["extra", "Extra", "with_underscore", "default", "a" * 26, "1st"],
    "InstanceType": [
        *("c5.large", "c5a.large", "c5.xlarge", "r5.large", "t3.micro", "t2.large", "c6g.large", "hpc6a.48xlarge"),
        *("c5n.18xlarge", "c6in.32xlarge", "g4dn.xlarge", "g5.xlarge", "inf2.xlarge", "p4d.24xlarge", "p5.48xlarge"),
        *("m5d.large", "mac1.metal", "c5large", "c99.large"),
    ],
    "InstanceTypes": ["c5.large", "c5", "optimal", "c6g.large", "c5.24xlarge", "c99"],
    "ElasticIp": [True, False, "@address@", "203.0.113.7"],
    "Policy": [f"{_IAM}policy/site", f"{_IAM}policy/none"],
    "MountDir": ["/data", "/shared", "/shared/inner", "/scratch", "/home", "/opt", "/opt/slurm", "data", "NONE"],
    "Key": ["team", "Name", "parallelcluster:x", "aws:x"],
    "Value": ["hpc", "R&D", ""],
    "ResourcePrefix": ["/path/", "name-", "/path/name-", "path/name", "a" * 31, "/", "bad!"],
    "DomainName": ["corp.example.com", "DC=corp,DC=com", "OU=a,DC=b", "corp example"],
    "DomainAddr": ["ldaps://a.example", "ldap://a.example", "a.example"],
    "Uri": ["db.example.com:3306", "db.example.com", "mysql://db.example.com", "db.example.com:port"],
    "HttpProxyAddress": ["http://10.0.0.2:3128"],
    "EfaInterfaceType": ["efa", "efa-only", "other"],
    "ExtraChefAttributes": ["{}", "{", '{"cluster": {"slurm": {"reconfigure_timeout": 10}}}'],
    "CustomSlurmSettings": [
        {"MaxTime": "10"},
        {"Weight": "5"},
        {"State": "UP"},
        {"MaxJobCount": "100"},
        {"SuspendTime": "5"},
        {"NodeName": "a-st-b"},
    ],
    "AdditionalSssdConfigs": [{"debug_level": "1"}, {"id_provider": "ad"}, {"access_provider": "simple"}],
}

NUMBERS = [-1, 0, 1, 2, 3, 10, 12, 40, 50, 100, 125, 200, 500, 1000, 1200, 2400, 3000, 3600, 6000, 16001, 20000, 100000]


def candidates(table: dict[str, list[Any]], parent: str, key: str) -> list[Any] | None:
    return table.get(f"{parent}.{key}") or table.get(key)
