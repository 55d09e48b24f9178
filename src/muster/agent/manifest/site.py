"""What a cluster with many users has: login nodes, a directory, accounting."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    pass
