"""The public cluster files that `check` passes, once their `${NAME}` placeholders are filled."""

import csv
import re

from muster.operations.check import review

# By the first pattern that a placeholder's name matches.
_VALUES = {
    "SUBNET": "subnet-0123456789abcdef0",
    "REGION": "us-east-1",
    "SG|SECURITYGROUP": "sg-0123456789abcdef0",
    "AMI": "ami-0123456789abcdef0",
    "FSXLUSTRE": "fs-0123456789abcdef0",
    "FSXO": "fsvol-0123456789abcdef0",
    "RESERVATION": "cr-0123456789abcdef0",
    "SECRET": "arn:aws:secretsmanager:us-east-1:123456789012:secret:password-AbCdEf",
    "NUM_": "2",
    "INSTANCE": "p4d.24xlarge",
    "^FSX$": "{Name: fsx, MountDir: /fsx, StorageType: FsxLustre, FsxLustreSettings: {StorageCapacity: 1200}}",
    "": "example",
}


def variables_for(file):
    names = set(re.findall(r"\$\{(\w+)\}", file.read_text(errors="replace")))
    return {name: next(value for key, value in _VALUES.items() if re.search(key, name.upper())) for name in names}


def passing(shared):
    """Each Slurm cluster file's row in the corpus's manifest, and its review."""
    with (shared / "corpus/manifest.csv").open() as manifest:
        rows = [row for row in csv.DictReader(manifest) if row["kind"] == "cluster"]
    for row in rows:
        file = shared / "corpus" / row["file"]
        checked = review(file, name="demo", variables=variables_for(file))
        if not checked.failed and checked.cluster.scheduling.scheduler == "slurm":
            yield row, checked
