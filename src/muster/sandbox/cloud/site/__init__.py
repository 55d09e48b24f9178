"""What a cluster with many users needs around it: secrets, a database, a directory, and login pools."""

from pathlib import Path

from muster.sandbox.cloud.parts import Cloud
from muster.sandbox.cloud.seed import Wishes
from muster.sandbox.cloud.site import accounting, directory
from muster.sandbox.cloud.site.balancers import Balancers
from muster.sandbox.cloud.site.scaling import AutoScaling
from muster.sandbox.cloud.site.servers import Servers
from muster.sandbox.cloud.site.vault import Vault


def install(cloud: Cloud) -> None:
    vault, servers, scaling = Vault(), Servers(cloud), AutoScaling(cloud)
    ldap = directory.Directory()

    def provide(wishes: Wishes) -> None:
        for layer in wishes.layers:
            cloud.rack.add_layer(Path(layer))
        vault.provide(wishes)
        servers.run([*accounting.services(wishes, vault), *ldap.services(wishes, vault)])

    cloud.providers.append(provide)
    cloud.instances.before_boot += [servers.add_routes, ldap.furnish]
    cloud.gateway.handlers |= vault.handlers() | scaling.handlers()
    cloud.makers.update({**scaling.makers(), **Balancers(cloud, scaling).makers()})
