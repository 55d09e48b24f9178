"""Scripts and other files that are fetched from S3 or the web."""

import re
from collections.abc import Iterator

from muster.blueprint import Blueprint, Iam, References, bucket_of
from muster.facts import Facts
from muster.findings import Finding, KeyPath, error, warning
from muster.rules.registry import rule

_URL = re.compile(r"s3://[A-Za-z0-9][\w.-]{1,253}[A-Za-z0-9]/.*[^/]|https://[^\s/]+(/\S*)?")
_GRANTS_NO_S3 = re.compile(
    r"arn:[^:]+:iam::aws:policy/(AmazonSSMManagedInstanceCore|CloudWatchAgentServerPolicy|AmazonEC2ContainerRegistry\w+)"
)
_ALIASES = ["UrlValidator", "AsyncTimedUrlValidator"]


@rule("url-format", aliases=[*_ALIASES, "S3BucketUriValidator"])
def the_address_can_be_fetched(blueprint: Blueprint, named: References) -> Iterator[Finding]:
    """A script, an include file or a template is at `s3://bucket/key` or at an `https://` address.

    Nodes cannot see files on your machine, and fetch nothing over plain HTTP, since they run it as root.
    """
    for url, path in named.get("urls", {}).items():
        if not _URL.fullmatch(url):
            fix = "write it as s3://bucket/key or https://host/path"
            if url.startswith("http://"):
                fix = f"use https://{url.removeprefix('http://')}"
            elif "://" not in url or url.startswith("file:"):
                fix = f"upload the file to S3, and {fix}"
            yield error(path, f"{url} is not the s3:// or https:// address of a file", fix=fix)


@rule("url-not-found", aliases=_ALIASES)
def the_file_is_there(blueprint: Blueprint, facts: Facts, named: References) -> Iterator[Finding]:
    """There is a file at each address.

    For the web it is a warning, since a server may show the nodes what it does not show this machine.
    """
    for url, path in named.get("urls", {}).items():
        if facts.urls.get(url, True) is None and _URL.fullmatch(url):
            level = error if bucket_of(url) else warning
            yield level(path, f"there is nothing at {url}", fix="check the address, or upload the file")


def _matches(pattern: str, text: str) -> bool:
    from fnmatch import fnmatchcase

    return fnmatchcase(text, pattern.replace("[", "[[]"))


def _may_read(iam: Iam, url: str) -> bool:
    if not iam.managed or not all(map(_GRANTS_NO_S3.fullmatch, iam.policies)):
        return True
    grants = (f"s3://{access.bucket_name or '*'}/{access.key_name or '*'}" for access in iam.s3_access)
    return any(_matches(grant, url) for grant in grants)


@rule("script-not-readable")
def the_role_can_read_the_script(blueprint: Blueprint) -> Iterator[Finding]:
    """A node fetches its scripts with its own role, which needs `S3Access` or a policy for their bucket.

    That you can read a script proves nothing. It is a warning, since a bucket policy or a public object would do too.
    """
    include = blueprint.spec.scheduling.slurm_settings.custom_slurm_settings_include_file
    reported = set()
    for group in blueprint.groups:
        files: list[tuple[str, KeyPath]] = [(script.url, script.path) for script in group.actions.scripts]
        if include and group.role == "head":
            files.append((include, ("Scheduling", "SlurmSettings", "CustomSlurmSettingsIncludeFile")))
        for url, path in files:
            bucket = bucket_of(url)
            if (
                bucket
                and (group.iam.path, bucket) not in reported
                and _URL.fullmatch(url)
                and not _may_read(group.iam, url)
            ):
                reported.add((group.iam.path, bucket))
                grant = (
                    f"a policy for {bucket} to its Iam.AdditionalIamPolicies"
                    if group.role == "login"
                    else f"BucketName: {bucket} to its Iam.S3Access"
                )
                yield warning(path, f"nothing lets {group.title} read {url}", fix=f"add {grant}")
