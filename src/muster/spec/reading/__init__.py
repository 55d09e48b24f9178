"""A document to a cluster, with every mistake found on the way."""

from muster.spec.reading.walker import Reading, read

__all__ = ["Reading", "read"]
