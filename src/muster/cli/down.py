"""`muster down`."""

import click

from muster.cli import findings, options
from muster.cli.place import Place, with_place
from muster.cli.progress import confirm, progress


@click.command()
@click.argument("name")
@options.yes
@options.output_format
@with_place
def down(place: Place, name: str, yes: bool, output_format: str) -> None:
    """Remove a cluster, with its compute instances and all that is on its head node.

    \b
    Example:
      muster down climate
    """
    from muster.operations import down as operation

    account = place.account(name)
    try:
        plan = operation.decide(account, name)
        if not place.in_sandbox:
            count = f"{len(plan.instances)} instance{'s' * (len(plan.instances) != 1)}"
            click.echo(
                f"Remove {name} and its {count} from the AWS account {account.id}, region {account.region}.", err=True
            )
            if not yes:
                confirm("Running jobs end, and what is on the head node, /home included, is lost. Go on?")
        with progress() as report:
            operation.carry_out(account, plan, report)
    except KeyboardInterrupt as interruption:
        interruption.add_note("Run the same command to finish.")
        raise
    finally:
        if place.in_sandbox:
            place.sandbox.stop_if_unused()
    if output_format == "json":
        findings.print_json({"name": name, "region": account.region, "state": "removed"})
    else:
        click.echo(f"{name} is removed.")
