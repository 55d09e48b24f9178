"""Run in the peer's interpreter: for each file named on standard input, print its dry run's answer as a JSON line."""

import contextlib
import functools
import io
import json
import logging
import pickle
import sys
from importlib.metadata import version

import additions
import yaml
from pcluster.cli.entrypoint import main

# The peer parses the description of its own API on every run, which is most of a dry run's time.
safe_load = yaml.safe_load
pickled = functools.lru_cache(lambda text: pickle.dumps(safe_load(text)))
yaml.safe_load = lambda stream: pickle.loads(pickled(stream.read() if hasattr(stream, "read") else stream))

additions.install(json.loads(sys.argv[1]), version("aws-parallelcluster"))
for line in sys.stdin:
    sys.argv = ["pcluster", "create-cluster", "-n", "demo", "-c", line.strip(), "--dryrun", "true"]
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main()
    logging.shutdown()
    print(json.dumps(output.getvalue()), flush=True)
