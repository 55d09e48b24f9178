"""CloudWatch's resource types. They are kept, and nothing evaluates them."""

from muster.sandbox.cloud.calls import arn
from muster.sandbox.cloud.stacks.stack import Made, Makers, Order


def log_group(order: Order) -> Made:
    logs, name = order.client("logs"), order.properties["LogGroupName"]
    logs.create_log_group(logGroupName=name)
    if days := order.properties.get("RetentionInDays"):
        logs.put_retention_policy(logGroupName=name, retentionInDays=days)
    attributes = {"Arn": arn("logs", order.stack.region, f"log-group:{name}:*")}
    return Made(name, lambda: logs.delete_log_group(logGroupName=name), attributes)


def alarm(order: Order) -> Made:
    cloudwatch, name = order.client("cloudwatch"), order.name
    cloudwatch.put_metric_alarm(AlarmName=name, **order.properties)
    return Made(name, lambda: cloudwatch.delete_alarms(AlarmNames=[name]))


def dashboard(order: Order) -> Made:
    cloudwatch, name = order.client("cloudwatch"), order.name
    cloudwatch.put_dashboard(DashboardName=name, **order.properties)
    return Made(name, lambda: cloudwatch.delete_dashboards(DashboardNames=[name]))


MAKERS: Makers = {
    "AWS::CloudWatch::Alarm": alarm,
    "AWS::CloudWatch::Dashboard": dashboard,
    "AWS::Logs::LogGroup": log_group,
}
