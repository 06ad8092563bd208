"""From the cluster file to a `RunInstances` request."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct

from tidegate.providers.cloud import NodeConfig


class Settings(Struct, frozen=True, kw_only=True):
    """The keys of the `provider` section that bear on workers once `ray up` has run."""

    region: Annotated[str, Meta(min_length=1)]
    availability_zone: str | None = None
    cache_stopped_nodes: bool = True
    aws_credentials: dict[str, Any] | None = None
    """Arguments for boto3's clients."""
    interruption_queue: str | None = None
    """The URL of an SQS queue that EventBridge sends spot warnings to."""


def is_spot(node_config: NodeConfig) -> bool:
    return bool(_section(node_config, "InstanceMarketOptions").get("MarketType") == "spot")


def is_persistent(node_config: NodeConfig) -> bool:
    """Whether its spot request outlives its instance, and would replace it behind our back."""
    options = _section(_section(node_config, "InstanceMarketOptions"), "SpotOptions")
    return bool(options.get("SpotInstanceType") == "persistent")


def places(node_config: NodeConfig, settings: Settings) -> dict[str, dict[str, Any]]:
    """The subnets or zones to try, in order, each with the parameters that put a launch there."""
    if interfaces := node_config.get("NetworkInterfaces"):
        return {interfaces[0].get("SubnetId", ""): {}}
    if subnets := node_config.get("SubnetIds") or list(filter(None, [node_config.get("SubnetId")])):
        return {subnet: {"SubnetId": subnet} for subnet in subnets}
    placement = _section(node_config, "Placement")
    zones = (placement.get("AvailabilityZone") or settings.availability_zone or "").replace(",", " ").split()
    return {zone: {"Placement": {**placement, "AvailabilityZone": zone}} for zone in zones} or {"": {}}


def run_request(node_config: NodeConfig, name: str, tags: Mapping[str, str]) -> dict[str, Any]:
    """`node_config` whole, less the keys that `ray up` adds for Ray's own use, and tagged.

    The file may give another `Name`, but none of our tags: a machine without them would be lost.
    """
    request = {key: value for key, value in node_config.items() if key != "SubnetIds"}
    if request.get("NetworkInterfaces"):
        request.pop("SecurityGroupIds", None)
    if "Version" in (template := _section(request, "LaunchTemplate")):
        request["LaunchTemplate"] = {**template, "Version": str(template["Version"])}
    given = request.get("TagSpecifications") or []
    theirs = {
        tag["Key"]: tag.get("Value", "")
        for each in given
        if each["ResourceType"] == "instance"
        for tag in each["Tags"]
    }
    merged = [{"Key": key, "Value": value} for key, value in {"Name": name, **theirs, **tags}.items()]
    others = [each for each in given if each["ResourceType"] != "instance"]
    return request | {"TagSpecifications": [{"ResourceType": "instance", "Tags": merged}, *others]}


def _section(config: NodeConfig, key: str) -> NodeConfig:
    return value if isinstance(value := config.get(key), Mapping) else {}


class _Tag(Struct):
    Key: str
    Value: str = ""


class _TagSpecification(Struct):
    ResourceType: str
    Tags: list[_Tag]


class _Interface(Struct):
    SubnetId: str = ""


class _Placement(Struct):
    AvailabilityZone: str = ""


class Consulted(Struct):
    """The parts of `node_config` that we read. EC2 judges the rest."""

    InstanceType: str = ""
    SubnetId: str = ""
    SubnetIds: list[str] | None = None
    NetworkInterfaces: list[_Interface] | None = None
    Placement: _Placement | None = None
    TagSpecifications: list[_TagSpecification] | None = None
