"""Exit statuses, streams and JSON keys, held against those of the real `pcluster`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pcluster.side_by_side import ASKED
from tests.sandbox.site import require_sandbox

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    if not (peer := os.environ.get("PEER_BIN")):
        pytest.skip("PEER_BIN does not name a folder with pcluster")
    require_sandbox()
    folder = tmp_path_factory.mktemp("both")
    command = [sys.executable, "-m", "tests.pcluster.side_by_side", Path(peer).absolute(), folder]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=1800)
    return json.loads((folder / "answers.json").read_text())


def leaves(value, path=""):
    """Each path to a value, with the value's type. The items of a list are taken together."""
    if isinstance(value, dict):
        return {leaf for key, item in value.items() for leaf in leaves(item, f"{path}.{key}")}
    if isinstance(value, list) and value:
        return {leaf for item in value for leaf in leaves(item, f"{path}[]")}
    return {f"{path}: {type(value).__name__}"}


def shape(answer):
    try:
        out = leaves(json.loads(answer["out"]))
    except ValueError:
        out = answer["out"][:6]
    return answer["status"], out, answer["err"][:6] if answer["err"].startswith(("usage:", "ERROR:")) else ""


@pytest.mark.parametrize("line", ["first", *ASKED])
def test_the_same_question_gets_an_answer_of_the_same_shape(answers, line):
    theirs, ours = answers[line]
    assert shape(ours) == shape(theirs), (ours, theirs)
