"""A small sound file, and short ways to change it."""

from muster.findings import format_path

SOUND = """\
Region: us-east-1
Image:
  Os: alinux2023
HeadNode:
  InstanceType: m6i.large
  Networking:
    SubnetId: subnet-0123456789abcdef0
  Ssh:
    KeyName: my-key
Scheduling:
  Scheduler: slurm
  SlurmQueues:
    - Name: main
      Networking:
        SubnetIds:
          - subnet-0123456789abcdef0
      ComputeResources:
        - Name: nodes
          InstanceType: c5.large
          MaxCount: 20
"""
QUEUE = "Scheduling.SlurmQueues[0]"
RESOURCE = f"{QUEUE}.ComputeResources[0]"


def changed(old, new, text=SOUND):
    assert old in text
    return text.replace(old, new, 1)


def in_queue(*lines):
    return SOUND + "".join(f"      {line}\n" for line in lines)


def with_args(args):
    script = f"  CustomActions:\n    OnNodeStart:\n      Script: https://example.com/a.sh\n      Args: {args}\n"
    return changed("  Ssh:\n", f"{script}  Ssh:\n")


def with_tag(value):
    return f"{SOUND}Tags:\n  - Key: k\n    Value: {value}\n"


def brief(result):
    return [(found.level, found.rule, format_path(found.path)) for found in result.findings]
