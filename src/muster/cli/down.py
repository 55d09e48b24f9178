"""`muster down`."""

from typing import TYPE_CHECKING

import click
import msgspec

from muster.cli import findings, options
from muster.cli.place import Place, with_place
from muster.cli.progress import confirm, progress

if TYPE_CHECKING:
    from muster.operations.down import Storage
    from muster.operations.leftovers import Leftover

_FATES = {"deleted": "Deleted", "discarded": "Deleted", "snapshot": "Deleted after a snapshot", "kept": "Kept"}


@click.command()
@click.argument("name")
@options.yes
@options.output_format
@with_place
def down(place: Place, name: str, yes: bool, output_format: str) -> None:
    """Remove a cluster, with its compute instances and all that is on its head node.

    It first says which storage goes and which stays. That follows the DeletionPolicy that the cluster was made with.
    Last, it looks for anything left that costs money.

    \b
    Example:
      muster down climate
    """
    from muster.operations import down as operation
    from muster.operations import leftovers

    account = place.account(name)
    try:
        plan = operation.decide(account, name)
        if not place.in_sandbox:
            count = f"{len(plan.instances)} instance{'s' * (len(plan.instances) != 1)}"
            click.echo(
                f"Remove {name} and its {count} from the AWS account {account.id}, region {account.region}.", err=True
            )
        for item in sorted(plan.storage, key=lambda item: _FATES[item.fate]):
            click.echo(f"  {_FATES[item.fate]}: {_describe(item)}", err=True)
        if not (place.in_sandbox or yes):
            confirm("Running jobs end, and what is deleted cannot be brought back. Go on?")
        with progress() as report:
            left = operation.carry_out(account, plan, report)
        # Nothing in the sandbox costs money, but a script that is rehearsed there gets its answer.
        looks = output_format == "json" or not place.in_sandbox
        costly, unchecked = leftovers.find(account, name) if looks else ([], [])
    except KeyboardInterrupt as interruption:
        interruption.add_note("Run the same command to finish.")
        raise
    finally:
        if place.in_sandbox:
            place.sandbox.stop_if_unused()
    if output_format == "json":
        result = {"name": name, "region": account.region, "state": "removed"}
        stays = {"storage_left": left, "leftovers": costly, "unchecked": unchecked}
        findings.print_json(result | msgspec.to_builtins(stays))
        return
    click.echo(f"{name} is removed.")
    where = "until the sandbox's last cluster is removed" if place.in_sandbox else "and AWS charges for it"
    for item in left:
        click.echo(f"{'The snapshot of ' * (item.fate == 'snapshot')}{_describe(item)} stays, {where}.")
    if looks:
        _print_leftovers(costly, unchecked, storage_stays=bool(left))


def _print_leftovers(costly: "list[Leftover]", unchecked: list[str], *, storage_stays: bool) -> None:
    if costly:
        click.echo("These bear the cluster's name, and cost money until you delete them:")
    for it in costly:
        click.echo(f"  {it.kind} {it.id} ({it.about})")
        click.secho(f"    {it.removal}", dim=True)
    for what in unchecked:
        click.echo(f"not checked: {what}")
    if not (costly or unchecked):
        click.echo(f"Nothing {'else ' * storage_stays}that costs money was found.")


def _describe(item: "Storage") -> str:
    details = ", ".join(filter(None, (item.kind, item.directory, *item.ids)))
    return f"{item.name} ({details})"
