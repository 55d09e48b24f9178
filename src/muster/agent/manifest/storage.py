"""The file systems that nodes mount."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Storage:
    @property
    def ebs_directories(self) -> tuple[str, ...]:
        return ()

    @property
    def ebs_volumes(self) -> tuple[str, ...]:
        return ()
