"""The fleet's benchmarks. `python -m benchmarks.fleet --help` lists them, and docs/fleet.md has their results."""
