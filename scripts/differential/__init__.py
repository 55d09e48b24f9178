"""Hold `muster check --online` against `pcluster create-cluster --dryrun`. docs/differences.md says how to run it."""
