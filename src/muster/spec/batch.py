"""AWS Batch as the scheduler."""

from __future__ import annotations

from typing import Annotated

from msgspec import field

from muster.spec.keys import Section, Update, key
from muster.spec.networking import BatchNetworking
from muster.spec.queues import CapacityType


class BatchComputeResource(Section, frozen=True, kw_only=True):
    """A Batch compute environment."""

    name: Annotated[str, key("The compute environment's name.", Update.NEVER)]
    instance_types: Annotated[tuple[str, ...], key("Instance types, families such as c5, or optimal.")]
    min_vcpus: Annotated[int, key("vCPUs that always run.", Update.ANY_TIME, ge=0)] = field(default=0, name="MinvCpus")
    desired_vcpus: (
        Annotated[
            int, key("vCPUs to start with; a later change is ignored. By default, MinvCpus.", Update.ANY_TIME, ge=0)
        ]
        | None
    ) = field(default=None, name="DesiredvCpus")
    max_vcpus: Annotated[int, key("The most vCPUs that may run.", Update.ABOVE_DESIRED, ge=1)] = field(
        default=10, name="MaxvCpus"
    )
    spot_bid_percentage: (
        Annotated[
            int, key("The most to pay for Spot, as a share of the On-Demand price.", Update.ANY_TIME, ge=1, le=100)
        ]
        | None
    ) = None


class BatchQueue(Section, frozen=True, kw_only=True):
    """A Batch job queue."""

    name: Annotated[str, key("The queue's name.", Update.NEVER)]
    networking: Annotated[BatchNetworking, key("The queue's place in the VPC.")]
    compute_resources: Annotated[
        tuple[BatchComputeResource, ...],
        key("The one compute environment.", identity="Name", min_length=1, max_length=1),
    ] = ()
    capacity_type: Annotated[CapacityType, key("How instances are bought.", Update.REPLACE_NODES)] = "ONDEMAND"


class BatchSettings(Section, frozen=True, kw_only=True):
    """A section that has no keys."""
