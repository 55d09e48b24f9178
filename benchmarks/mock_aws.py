"""moto, loosened just enough that an unmodified `pcluster` submits a stack. It logs a line for each request."""

import json
import os
import sys
from pathlib import Path
from typing import Any

_NO_STACK = (
    "<ErrorResponse><Error><Code>ValidationError</Code><Message>Stack with id any does not exist</Message></Error>"
    "</ErrorResponse>"
)
_CREATED = (
    "<CreateStackResponse><CreateStackResult><StackId>arn:aws:cloudformation:us-east-1:123456789012:stack/any/1"
    "</StackId></CreateStackResult></CreateStackResponse>"
)


def serve(port: str, folder: Path, releases: list[str]) -> None:
    # Official images are found by their owner, which no API call can set.
    images = [
        {
            "ami_id": f"ami-{number:017x}",
            "name": f"aws-parallelcluster-{release}-amzn2023-hvm-x86_64-202601010000",
            "description": "",
            "architecture": "x86_64",
            "state": "available",
            "owner_id": "137112412989",
            "owner_alias": "amazon",
            "public": True,
            "virtualization_type": "hvm",
            "root_device_type": "ebs",
            "root_device_name": "/dev/xvda",
        }
        for number, release in enumerate(releases, 1)
    ]
    (folder / "images.json").write_text(json.dumps(images))
    os.environ["MOTO_AMIS_PATH"] = str(folder / "images.json")

    from moto.ec2.responses.instances import InstanceResponse
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug import Request, Response, run_simple

    # EC2 takes instance-store mappings and a root volume with no size; moto does not.
    InstanceResponse._validate_block_device_mapping = staticmethod(lambda _: None)  # type: ignore[method-assign,assignment]
    moto = DomainDispatcherApplication(create_backend_app)

    def application(environ: Any, start_response: Any) -> Any:
        # Every name is free, and a stack is accepted and forgotten. moto's CloudFormation needs a dozen more packages.
        if "/cloudformation/" in environ.get("HTTP_AUTHORIZATION", ""):
            creating = Request(environ).form.get("Action") == "CreateStack"
            return Response(*((_CREATED, 200) if creating else (_NO_STACK, 400)))(environ, start_response)
        return moto(environ, start_response)

    run_simple("127.0.0.1", int(port), application, threaded=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
