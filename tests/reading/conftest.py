import pytest

from muster.operations.check import review


@pytest.fixture
def check(tmp_path):
    """Review some text or bytes as a file."""

    def run(content, **options):
        file = tmp_path / "demo.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return review(file, **options)

    return run
