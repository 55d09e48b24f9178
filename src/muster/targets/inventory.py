"""What a cluster stores and what becomes of it, kept in the template's `Metadata` for commands that have no file."""

from typing import Any

import msgspec

KEY = "MusterStorage"


class Stored(msgspec.Struct, frozen=True, kw_only=True, rename="pascal", omit_defaults=True):
    name: str
    kind: str
    directory: str
    policy: str
    """`Delete`, `Retain` or `Snapshot`; or `Existing` for what the cluster did not make."""
    resources: tuple[str, ...] = ()
    """The logical ids of what holds the data."""
    existing_id: str = ""


def read(template: dict[str, Any]) -> list[Stored]:
    return msgspec.convert(template.get("Metadata", {}).get(KEY, []), list[Stored])
