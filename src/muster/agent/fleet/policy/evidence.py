"""Brings the state up to date with EC2's listings.

They are eventually consistent: an instance may be left out, or shown as it was a while ago. So absence is only
counted here, whereas a listing that shows an instance dead is believed, since no stale view can show that too early.
"""

from __future__ import annotations

from muster.agent.fleet.policy.draft import Draft
from muster.agent.fleet.snapshot import Census, Instance
from muster.agent.fleet.state import Machine


def absorb(draft: Draft) -> None:
    news, machines = draft.snapshot.news, draft.state.machines
    for id in news.terminated:
        if id in machines:
            draft.update(machines[id], stage="ended")
    if news.census:
        _absorb_census(draft, news.census)
    for id, instance in news.lookups.items():
        if id in machines:
            _observe(draft, machines[id], instance)


def _absorb_census(draft: Draft, census: Census) -> None:
    machines = draft.state.machines
    for machine in list(machines.values()):
        # An instance that is looked up in the same pass would otherwise be missed twice at one moment.
        if machine.launched < census.started and machine.id not in draft.snapshot.news.lookups:
            _observe(draft, machine, census.instances.get(machine.id))
    for id, found in census.instances.items():
        if id not in machines:
            machines[id] = Machine(id, found.group, found.type, found.purchase, draft.now, "stray", draft.now)
            _observe(draft, machines[id], found)
    _adopt(draft)
    draft.state.surveyed = True


def _observe(draft: Draft, machine: Machine, instance: Instance | None) -> None:
    if machine.stage == "ended":
        return
    if instance is None:
        since = draft.now if machine.missing_since is None else machine.missing_since
        draft.update(machine, misses=machine.misses + 1, missing_since=since)
        return
    address = machine.address or instance.address
    death = machine.death or ("" if instance.alive else instance.reason)
    if (machine.misses, machine.address, machine.death) != (0, address, death):
        draft.update(machine, misses=0, missing_since=None, address=address, death=death)


def _adopt(draft: Draft) -> None:
    """A stray at the address of a node that is in service is that node's: the state was lost, not the instance."""
    strays = {
        (machine.group, machine.address): machine
        for machine in draft.state.machines.values()
        if machine.stage == "stray" and not machine.death
    }
    if not strays:
        return
    for node in draft.snapshot.nodes.values():
        group = draft.group_of(node.name)
        if group and node.name not in draft.leases and node.condition.power in ("rising", "up"):
            machine = strays.pop((group.key, node.address), None)
            if machine:
                draft.update(machine, stage="leased", node=node.name, asked=draft.now, named=True)
