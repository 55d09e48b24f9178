"""Run in the peer's interpreter: for each list of arguments on standard input, print what `pcluster` answers.

One process serves them all, since the peer takes many seconds to start.
"""

import contextlib
import functools
import io
import json
import pickle
import sys

import yaml
from pcluster.cli.entrypoint import main

# The peer parses the description of its own API on every run.
safe_load = yaml.safe_load
pickled = functools.lru_cache(lambda text: pickle.dumps(safe_load(text)))
yaml.safe_load = lambda stream: pickle.loads(pickled(stream.read() if hasattr(stream, "read") else stream))

for line in sys.stdin:
    sys.argv, status = ["pcluster", *json.loads(line)], 0
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    # As Python does with what a program exits with.
    status, said = (1, status) if isinstance(status, str) else (status, "")
    print(json.dumps({"status": status, "out": out.getvalue(), "err": err.getvalue() + said}), flush=True)
