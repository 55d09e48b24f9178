"""The lines of slurm.conf that a file's CustomSlurmSettings add to or make."""

from collections.abc import Iterator

import msgspec

from muster.blueprint import Blueprint
from muster.findings import KeyPath
from muster.rules.slurm_keys import LINE_KINDS

CLUSTER = ("Scheduling", "SlurmSettings", "CustomSlurmSettings")


class Setting(msgspec.Struct, frozen=True):
    key: str
    value: str
    path: KeyPath
    is_quoted: bool
    """A file written for ParallelCluster has Slurm's own quotes around a value with a space. `value` lacks them."""


class Line(msgspec.Struct, frozen=True):
    kind: str
    """One of `LINE_KINDS`, or "" for settings of the cluster as a whole."""
    is_generated: bool
    """The line is Muster's own, for a queue or a compute resource, and these settings are added to it."""
    settings: tuple[Setting, ...]

    def get(self, key: str) -> Setting | None:
        """Slurm's keys ignore case, and the last one counts."""
        return next((each for each in reversed(self.settings) if each.key.lower() == key.lower()), None)

    def value(self, key: str) -> str:
        setting = self.get(key)
        return setting.value if setting else ""


def _settings(mapping: dict[str, str], path: KeyPath) -> tuple[Setting, ...]:
    return tuple(_setting(key, value, (*path, key)) for key, value in mapping.items())


def _setting(key: str, value: str, path: KeyPath) -> Setting:
    is_quoted = len(value) > 1 and value[0] == value[-1] == '"'
    return Setting(key, value[1:-1] if is_quoted else value, path, is_quoted)


def _entries(blueprint: Blueprint) -> Iterator[Line]:
    kinds = {kind.lower(): kind for kind in LINE_KINDS}
    for index, entry in enumerate(blueprint.spec.scheduling.slurm_settings.custom_slurm_settings):
        kind = next((kinds[key.lower()] for key in entry if key.lower() in kinds), "")
        yield Line(kind, False, _settings(entry, (*CLUSTER, index)))


def cluster_line(blueprint: Blueprint) -> Line:
    """All the settings of the cluster as a whole, as if they stood on one line."""
    return Line("", False, tuple(each for line in _entries(blueprint) if not line.kind for each in line.settings))


def generated_line(kind: str, mapping: dict[str, str], owner: KeyPath) -> Line:
    return Line(kind, True, _settings(mapping, (*owner, "CustomSlurmSettings")))


def lines(blueprint: Blueprint) -> Iterator[Line]:
    yield cluster_line(blueprint)
    yield from (line for line in _entries(blueprint) if line.kind)
    for queue in blueprint.queues:
        if queue.custom_settings:
            yield generated_line("PartitionName", queue.custom_settings, queue.path)
        for group in queue.groups:
            if group.slurm.custom_settings:
                yield generated_line("NodeName", group.slurm.custom_settings, group.path)
