"""Check, rehearse and deploy an HPC cluster from one AWS ParallelCluster file."""

__version__ = "0.1.0"
