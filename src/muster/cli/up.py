"""`muster up`."""

import re
from pathlib import Path

import click

from muster.cli import findings, options
from muster.cli.build import bundle_or_exit
from muster.cli.place import Place, with_place
from muster.cli.progress import confirm, progress
from muster.operations.build import name_for
from muster.operations.check import review

_VERBS = {"create": "Create", "replace": "Remove what is left of, and create anew,"}


def _maps(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    maps = {}
    for pair in pairs:
        if not (found := re.fullmatch("((?:s3|https)://[^=]+)=(.+)", pair)):
            raise click.BadParameter(f"{pair!r} is not URL=PATH, as in s3://bucket/scripts=./scripts")
        if not (path := Path(found[2]).expanduser()).exists():
            raise click.BadParameter(f"{path} does not exist")
        maps[found[1]] = str(path.absolute())
    return maps


@click.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@options.name
@options.target
@options.variables
@options.suppress
@click.option("--keep-failed", is_flag=True, help="Leave a cluster that fails to come up as it is, to look into.")
@click.option(
    "--map",
    "maps",
    metavar="URL=PATH",
    multiple=True,
    callback=_maps,
    help="In the sandbox, serve a local file or folder at an s3:// or https:// address.",
)
@options.yes
@options.output_format
@with_place
def up(
    place: Place,
    file: str,
    name: str | None,
    target: str | None,
    variables: dict[str, str],
    suppress: tuple[str, ...],
    keep_failed: bool,
    maps: dict[str, str],
    yes: bool,
    output_format: str,
) -> None:
    """Create a cluster, or go on waiting for one that is being created.

    \b
    Examples:
      muster up cluster.yaml --sandbox
      muster up cluster.yaml --sandbox --map s3://my-bucket/scripts=./scripts
      muster up cluster.yaml --name climate --profile research
    """
    if maps and not place.in_sandbox:
        raise click.UsageError("--map needs --sandbox")
    place.maps = maps
    name = name or name_for(file)
    if file != "-":
        # What can be found in a blink is not left until AWS, or the sandbox, has answered.
        offline = review(file, name=name, region=place.region, variables=variables, suppress=suppress)
        if offline.failed:
            bundle_or_exit(offline, target, output_format)
    checked = place.review(file, name=name, variables=variables, suppress=suppress)
    if place.in_sandbox and checked.blueprint:
        from muster.sandbox import mapping

        checked = checked.with_findings(mapping.findings(checked.blueprint, maps))
    from muster.operations import up as operation

    account = place.account()
    where = "the sandbox" if place.in_sandbox else f"the AWS account {account.id}, region {account.region}"
    checked, bundle = bundle_or_exit(checked, target, output_format)
    plan = operation.decide(account, bundle)
    if plan.action in _VERBS and not place.in_sandbox:
        click.echo(f"{_VERBS[plan.action]} the cluster {name} in {where}.", err=True)
        if not yes:
            confirm("AWS will charge for it. Go on?")
    flag = " --sandbox" if place.in_sandbox else ""
    try:
        with progress() as report:
            operation.carry_out(account, plan, report, keep_failed=keep_failed)
    except KeyboardInterrupt as interruption:
        interruption.add_note(f"Run the same command to go on, or `muster down {name}{flag}` to remove what there is.")
        raise
    if output_format == "json":
        result = {"name": name, "region": account.region, "state": "ready", "changed": plan.action != "nothing"}
        findings.print_json(findings.as_json([checked]) | result)
    else:
        click.echo(f"{name} is {'already ' * (plan.action == 'nothing')}ready in {where}.")
        click.echo(f"Next: muster ssh {name}{flag}, or muster run {name}{flag} -- sinfo", err=True)
