"""What a node is told before it has the manifest. `stub.sh` reads both of these too."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

HEAD_RESOURCE = "HeadNode"
"""The logical id whose metadata holds the head node's `Release`, under `Muster`."""


@dataclass(frozen=True)
class Artifact:
    key: str
    sha256: str


@dataclass(frozen=True)
class Release:
    bucket: str
    agent: Artifact
    manifest: Artifact | None = None
    """Only the head node fetches it; the others read the head node's copy."""
    values: dict[str, str] = field(default_factory=dict)
    """The manifest's deferred values."""


@dataclass(frozen=True)
class Launch:
    """Written into the user data. The head node's never changes, since CloudFormation would restart the instance."""

    role: Literal["head", "login", "compute"]
    region: str
    head_address: str
    group: str = ""
    shared_file_system: str = ""
    """The EFS that holds what the head node would otherwise export, the manifest included."""
    proxy: str = ""
    stack: str = ""
    signal_url: str = ""
    """The wait condition that the head node tells how its boot went."""
    release: Release | None = None
    """None on the head node, which asks the stack."""
