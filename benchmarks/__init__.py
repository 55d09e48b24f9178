"""Benchmarks, a module each. Run one from the repository's root, as in `python -m benchmarks.check --help`."""
