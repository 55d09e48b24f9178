"""CloudFormation. moto's own skips what it does not know, ignores launch templates and waits for nothing."""
