"""`muster ssh` and `muster run`."""

import os
import sys
from collections.abc import Sequence

import click

from muster.cli.place import Place, with_place
from muster.errors import MusterError

_identity = click.option("--identity", "-i", metavar="FILE", help="The private key of the cluster's key pair.")
_private = click.option("--private", is_flag=True, help="Use the private address, as through a VPN.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[-- SSH_ARGUMENT...]")
@_identity
@_private
@with_place
def ssh(place: Place, name: str, arguments: tuple[str, ...], identity: str | None, private: bool) -> None:
    """Log in to a cluster as its default user.

    \b
    Examples:
      muster ssh climate -i ~/.ssh/hpc.pem
      muster ssh climate -- -L 8888:localhost:8888
    """
    _become_ssh(place, name, identity, private, arguments)


@click.command()
@click.argument("name")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@_identity
@_private
@with_place
def run(place: Place, name: str, command: tuple[str, ...], identity: str | None, private: bool) -> None:
    """Run a command on a cluster as its default user, passing on its input, output and exit status.

    Several words reach the command exactly as typed. A single word is read as a line of shell.

    \b
    Examples:
      muster run climate -- sbatch -N2 job.sh
      muster run climate -- 'cat > job.sh' < job.sh
    """
    from muster.operations.connect import remote_command

    # With a terminal on the far side too, Ctrl-C reaches the command.
    terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
    _become_ssh(
        place, name, identity, private, ["-oLogLevel=ERROR", "-t" if terminal else "-T", "--", remote_command(command)]
    )


def _become_ssh(place: Place, name: str, identity: str | None, private: bool, arguments: Sequence[str]) -> None:
    from muster.operations.connect import destination

    host = destination(place.account(name), name, private=private or place.in_sandbox)
    program = place.sandbox.ssh_command() if place.in_sandbox else ["ssh", *(("-i", identity) if identity else ())]
    try:
        os.execvp(program[0], [*program, *host, *arguments])
    except FileNotFoundError:
        raise MusterError(f"{program[0]} is not installed", fix="install it, or add it to PATH") from None
