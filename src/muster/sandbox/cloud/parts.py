"""The tables that each emulated service adds itself to."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from muster.sandbox.cloud.gateway import Gateway
from muster.sandbox.cloud.instances import Instances
from muster.sandbox.cloud.seed import Seeder, Wishes
from muster.sandbox.cloud.stacks.stack import Made, Order
from muster.sandbox.hosts import Rack


@dataclass(frozen=True)
class Cloud:
    rack: Rack
    instances: Instances
    gateway: Gateway
    seeder: Seeder
    lock: threading.RLock
    """Held by whoever touches moto's state. Handlers, pages and providers are called with it held; makers are not."""
    client: Callable[[str, str], Any]
    """The owner's boto3 client for a service and a region."""
    makers: dict[str, Callable[[Order], Made]]
    """By CloudFormation's resource type."""
    providers: list[Callable[[Wishes], None]] = field(default_factory=list)
    """Each makes some of what a cluster file names, after the seeder has made the network."""
    addresses: dict[str, list[str]] = field(default_factory=dict)
    """Further names that resolve on the instances: lower case, with no final dot."""
