"""A target's `autoscale` block: what KEDA scales, and at which load."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tokenpager.fields import Filled, LabelName, Number, Seconds, Section, Text, Url, matching
from tokenpager.spec.kubernetes import Name

ObjectName = Annotated[
    Text, matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a Kubernetes name; use small letters, digits, - and .")
]


def _in_thousandths(rate: Decimal) -> Decimal:
    if rate > 10**6 or rate % Decimal("0.001"):
        raise ValueError("KEDA counts in thousandths; use 0.001 to 1000000, with at most three decimals")
    return rate


class Authentication(Section):
    name: ObjectName = Field(description="The name of your TriggerAuthentication, in the workload's namespace.")
    modes: list[Literal["basic", "bearer", "custom", "tls"]] = Field(
        min_length=1, description="These are KEDA's `authModes`, such as [bearer]."
    )


class Autoscale(Section):
    workload: ObjectName = Field(description="The name of the object that runs the target's replicas.")
    kind: Literal["Deployment", "StatefulSet", "LeaderWorkerSet"] = Field(
        "Deployment", description="The kind of that object."
    )
    namespace: Name | None = Field(None, description="Its namespace. By default, it is the selector's `namespace`.")
    requests_per_replica: Annotated[Number, Field(gt=0), AfterValidator(_in_thousandths)] = Field(
        description="The requests a second that one replica should get. `tokenpager capacity` proposes it."
    )
    max_replicas: int = Field(ge=1, le=10_000, description="The fleet never grows beyond this.")
    load_time: Seconds = Field(300, ge=10, le=1800, description="How long a new replica takes until it serves.")
    group: dict[LabelName, Filled] = Field(
        {}, description="This workload's values of `labels.group_by`, where Prometheus holds several groups."
    )
    prometheus_url: Url | None = Field(
        None, description="Where KEDA asks. By default, it is `kubernetes.prometheus_url`, or else `prometheus.url`."
    )
    authentication: Authentication | None = Field(None, description="How KEDA logs in to Prometheus.")
