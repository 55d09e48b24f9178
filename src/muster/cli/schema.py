"""`muster schema`."""

import json

import click

from muster.spec.schema import json_schema


@click.command()
def schema() -> None:
    """Print a JSON Schema of cluster files, for editors.

    With the YAML language server, start a cluster file with the comment in the example.

    \b
    Example:
      muster schema > cluster.schema.json
      # yaml-language-server: $schema=cluster.schema.json
    """
    click.echo(json.dumps(json_schema(), indent=2))
