"""site"""

from muster.sandbox.cloud.parts import Cloud


def install(cloud: Cloud) -> None:
    pass
