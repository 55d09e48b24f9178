"""The parts of a CloudFormation template that are the same whatever schedules the jobs."""
