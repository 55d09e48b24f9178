"""`muster status`."""

import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click
import msgspec

from muster.cli import findings, options
from muster.cli.place import NoSandbox, Place, with_place

if TYPE_CHECKING:
    from muster.agent.fleet.status import Status
    from muster.operations.status import Detail

_MOST_NODES = 40
_MOST_TROUBLE = 5


@click.command()
@click.argument("name", required=False)
@options.output_format
@with_place
def status(place: Place, name: str | None, output_format: str) -> None:
    """List clusters, or show one cluster's queues, nodes and recent trouble.

    \b
    Examples:
      muster status
      muster status climate --format json
    """
    from muster.operations import status as operation

    if name:
        detail = operation.detail(place.account(name), name)
        findings.print_json(msgspec.to_builtins(detail)) if output_format == "json" else _print_detail(detail)
        return
    try:
        clusters = [summary for account in place.accounts() for summary in operation.summaries(account)]
    except NoSandbox:
        clusters = []
    if output_format == "json":
        findings.print_json({"clusters": msgspec.to_builtins(clusters)})
    elif clusters:
        _table(("CLUSTER", "REGION", "STATE"), ((it.name, it.region, it.state) for it in clusters))
    else:
        click.echo("There are no clusters.", err=True)


def _print_detail(cluster: "Detail") -> None:
    state = click.style(cluster.state, fg={"ready": "green", "failed": "red"}.get(cluster.state, "yellow"), bold=True)
    click.echo(f"{cluster.name} in {cluster.region}: {state}")
    if cluster.failure:
        click.echo(cluster.failure)
    if head := cluster.head_node:
        click.echo(f"head node: {head.id}, {head.type}, {head.state}, {head.public_address or head.private_address}")
    click.echo(f"compute instances: {len(cluster.compute_instances)}")
    if cluster.fleet:
        _print_fleet(cluster.fleet)


def _print_fleet(fleet: "Status") -> None:
    click.echo(f"\nAs the head node reported {_ago(fleet.updated)}:")
    queues = (
        (name, it.state, it.instances, it.off, it.running_jobs, it.pending_jobs) for name, it in fleet.queues.items()
    )
    _table(("QUEUE", "STATE", "NODES ON", "NODES OFF", "RUNNING JOBS", "WAITING JOBS"), queues)
    if nodes := list(fleet.nodes.items()):
        click.echo()
        rows = ((name, it.state, it.instance, it.instance_type, it.reason) for name, it in nodes[:_MOST_NODES])
        _table(("NODE", "STATE", "INSTANCE", "TYPE", "REASON"), rows)
        if len(nodes) > _MOST_NODES:
            click.echo(f"and {len(nodes) - _MOST_NODES} more; --format json lists them all")
    for trouble in fleet.trouble[-_MOST_TROUBLE:]:
        click.echo(f"{click.style(trouble.kind, fg='yellow')} in {trouble.group}, {_ago(trouble.at)}: {trouble.cause}")
    for what, why in fleet.errors.items():
        click.echo(f"{click.style('error', fg='red')}: {what}: {why}")


def _ago(moment: float) -> str:
    seconds = max(int(time.time() - moment), 0)
    return f"{seconds} s ago" if seconds < 120 else f"{seconds // 60} min ago"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.secho("  ".join(map(str.ljust, line, widths)).rstrip(), bold=line is header)
