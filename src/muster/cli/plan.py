"""`muster plan`."""

import click

from muster.errors import MusterError


@click.command()
def plan() -> None:
    """Show what `muster up` would change.

    \b
    Example:
      muster plan cluster.yaml
    """
    raise MusterError("Muster cannot update a cluster yet")
