"""Secrets, on their way from AWS to a file that only their owner reads. No message here shows a secret's value."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from pathlib import Path

from muster.agent.boot.node import Node
from muster.agent.boot.system import BootError, log, write


def read(node: Node, arn: str) -> str:
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        service, region = arn.split(":")[2:4]
        # A secret is read in its own region.
        client = boto3.client("ssm" if service == "ssm" else "secretsmanager", region, config=_config(node))  # type: ignore[call-overload]
        if service == "ssm":
            return str(client.get_parameter(Name=arn, WithDecryption=True)["Parameter"]["Value"])
        return str(client.get_secret_value(SecretId=arn)["SecretString"])
    except KeyError:
        raise BootError(f"the secret {arn} is binary; store it as text") from None
    except (BotoCoreError, ClientError, ValueError) as fault:
        raise BootError(f"could not read the secret {arn}: {fault}") from fault


def _config(node: Node) -> object:
    return node.client("s3").meta.config


def password_in(secret: str) -> str:
    """A secret that RDS manages is JSON, and one made from a file ends in a line break."""
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        return str(json.loads(secret)["password"])
    return secret.rstrip("\r\n")


def keep_password(node: Node, arn: str, path: Path, render: Callable[[str], str], owner: str = "") -> None:
    """Each boot takes up a changed password, but a node that has once booted does not need AWS to do so again."""
    try:
        password = password_in(read(node, arn))
    except BootError as fault:
        if node.first_boot:
            raise
        log.warning("keeping %s as it is: %s", path, fault)
        return
    write(path, render(password), 0o600, owner)
