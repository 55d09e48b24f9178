"""What an instance boots from: the distribution's own packages, under a thin layer of stand-ins."""
