"""A simulated clock, EC2 and Slurm, which drive the real daemon through its real adapters and files."""
