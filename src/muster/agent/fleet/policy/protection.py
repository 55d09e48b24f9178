"""Stops a compute resource whose nodes cannot boot from launching, and paying for, one instance after another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from muster.agent.fleet import timing
from muster.agent.fleet.policy.draft import Draft
from muster.agent.fleet.state import Machine, Record


def joined(draft: Draft, machine: Machine) -> None:
    record = draft.state.records.get(machine.group, Record())
    if machine.launched > record.last_good_launch:
        draft.state.records[machine.group] = replace(record, failures=0, last_good_launch=machine.launched)


def failed(draft: Draft, machine: Machine, cause: str, log: Sequence[str] = ()) -> None:
    draft.report("boot-failed", machine.group, cause, machine, log)
    record = draft.state.records.get(machine.group, Record())
    # Ten stragglers among a thousand nodes that booted say nothing against the image or the scripts, and nor do
    # nodes that were booting while the head node was away.
    if record.protected or machine.launched <= max(record.last_good_launch, draft.snapshot.started):
        return
    record = replace(record, failures=record.failures + 1)
    if record.failures >= timing.BOOT_FAILURES:
        record = replace(record, protected=cause)
        draft.closed.setdefault(machine.group, reason(record))
        draft.report("protected", machine.group, reason(record), machine, log)
    draft.state.records[machine.group] = record


def reason(record: Record) -> str:
    return f"protected until `muster start`, after {timing.BOOT_FAILURES} failed boots: {record.protected}"
