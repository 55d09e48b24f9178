"""The disagreements that are meant. docs/differences.md gives the reason for each, and a test holds it to that."""

from typing import NamedTuple


class Difference(NamedTuple):
    name: str
    """The validator or the rule that alone reports an error."""
    message: str = ""
    """A pattern, if only some of its errors are meant."""
    because_of: tuple[str, ...] = ()
    """Rules of which one must have reported the cause, if the peer's error is a consequence."""


PEER_ONLY = [
    Difference("EfaPlacementGroupValidator"),
    Difference("HeadNodeMemorySizeValidator"),
    Difference("SingleInstanceTypeSubnetValidator"),
    Difference("MaxCountValidator"),
    Difference("NumberOfStorageValidator"),
    Difference("HeadNodeImdsValidator"),
    Difference("ManagedFsxMultiAzValidator"),
]

MUSTER_ONLY: list[Difference] = []
