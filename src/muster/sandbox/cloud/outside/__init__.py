"""What nodes reach beyond their cluster: buckets and web servers that hold scripts, and the site's proxy."""

from muster.sandbox.cloud.outside.files import Files
from muster.sandbox.cloud.outside.web import Web
from muster.sandbox.cloud.parts import Cloud


def install(cloud: Cloud) -> None:
    files = Files(cloud)
    cloud.providers.extend((files.provide, Web(cloud, files.read).provide))
