import logging
import os

import botocore.session
import pytest
from botocore.validate import validate_parameters

from tests.fleet.simulation.world import World


@pytest.fixture(autouse=True)
def _fast_disk_and_quiet_log(monkeypatch, caplog):
    """A simulated crash loses no page cache, and waiting for a real disk would take most of the time."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    caplog.set_level(logging.ERROR, "muster.agent.fleet")


@pytest.fixture(scope="session")
def check_request():
    """Holds a request against botocore's model of the service, as a real client would."""
    session = botocore.session.get_session()
    models = {name: session.get_service_model(name) for name in ("ec2", "route53", "s3")}

    def check(service, method, request):
        operation = models[service].operation_model(method.title().replace("_", ""))
        validate_parameters(request, operation.input_shape)

    return check


@pytest.fixture
def cluster(tmp_path, check_request):
    def make(*groups, **options):
        world = World(tmp_path, *groups, **options)
        world.inspect_request = check_request
        world.run(1)
        return world

    return make
