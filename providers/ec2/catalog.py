"""What EC2's instance types have, and what they cost."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Final

from tidegate.events import Resources
from tidegate.providers.base import ProviderError
from tidegate.providers.cloud import LIST_PRICE_TTL_S, machine_resources
from tidegate.providers.ec2.api import Aws, Reply, batches
from tidegate.providers.ec2.request import Settings, is_spot, places
from tidegate.providers.spec import ClusterSpec

MAX_TYPES_PER_CALL: Final = 100
NEURON_CORES: Final = {
    "trn1.2xlarge": 2,
    "trn1.32xlarge": 32,
    "trn1n.32xlarge": 32,
    "inf2.xlarge": 2,
    "inf2.8xlarge": 2,
    "inf2.24xlarge": 12,
    "inf2.48xlarge": 24,
}
"""The types for which Ray fills them in."""
PLAIN_LINUX: Final = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


class Catalog:
    def __init__(self, aws: Aws, spec: ClusterSpec, settings: Settings) -> None:
        self._aws = aws
        self._settings = settings
        self._head_type = spec.head_type
        self._configs = {
            name: worker.node_config
            for name, worker in spec.workers.items()
            if "InstanceType" in worker.node_config
        }
        self._list_prices: dict[str, float | None] = {}
        self._list_prices_until = 0.0
        self._zone_of: dict[str, str] = {}

    async def resources(self) -> dict[str, Resources]:
        known = {}
        for group in batches(
            sorted({each["InstanceType"] for each in self._configs.values()}), MAX_TYPES_PER_CALL
        ):
            # By a filter, since one misspelt type would fail a request that names them.
            filters = [{"Name": "instance-type", "Values": group}]
            for each in await self._aws.pages("describe_instance_types", "InstanceTypes", Filters=filters):
                known[each["InstanceType"]] = resources_of(each)
        types = {name: config["InstanceType"] for name, config in self._configs.items()}
        return {name: dict(known[machine]) for name, machine in types.items() if machine in known}

    async def prices(self) -> Mapping[str, float]:
        """None at all where workers' on-demand prices are denied.

        A true spot price may lie above an estimate for the same machine on demand, and the plan
        would then prefer the dearer one. Estimates agree with each other.
        """
        on_demand = [name for name, config in self._configs.items() if not is_spot(config)]
        prices = await self._on_demand(on_demand)
        if not prices and set(on_demand) - {self._head_type}:
            return {}
        try:
            return prices | await self._spot([name for name in self._configs if name not in on_demand])
        except ProviderError as error:
            if error.kind != "auth":
                raise
            return prices

    async def _on_demand(self, names: list[str]) -> dict[str, float]:
        machines = {name: self._configs[name]["InstanceType"] for name in names}
        if time.monotonic() >= self._list_prices_until:
            try:
                self._list_prices = {each: await self._list_price(each) for each in set(machines.values())}
            except ProviderError as error:
                if error.kind != "auth":
                    raise
                return {}
            self._list_prices_until = time.monotonic() + LIST_PRICE_TTL_S
        return {name: price for name, each in machines.items() if (price := self._list_prices.get(each))}

    async def _list_price(self, machine: str) -> float | None:
        wanted = {"instanceType": machine, "regionCode": self._settings.region, **PLAIN_LINUX}
        filters = [{"Type": "TERM_MATCH", "Field": key, "Value": value} for key, value in wanted.items()]
        reply = await self._aws.call("get_products", "pricing", ServiceCode="AmazonEC2", Filters=filters)
        prices = (
            float(rate["pricePerUnit"].get("USD", 0))
            for product in map(json.loads, reply["PriceList"])
            for term in product["terms"].get("OnDemand", {}).values()
            for rate in term["priceDimensions"].values()
        )
        return min(filter(None, prices), default=None)

    async def _spot(self, names: list[str]) -> dict[str, float]:
        """The price in the first zone that a launch would try, else the region's median."""
        if not names:
            return {}
        history = await self._aws.pages(
            "describe_spot_price_history",
            "SpotPriceHistory",
            InstanceTypes=sorted({self._configs[name]["InstanceType"] for name in names}),
            ProductDescriptions=["Linux/UNIX"],
            StartTime=datetime.now(UTC),
        )
        quotes = defaultdict[str, dict[str, float]](dict)
        for quote in sorted(history, key=lambda quote: quote["Timestamp"]):
            quotes[quote["InstanceType"]][quote["AvailabilityZone"]] = float(quote["SpotPrice"])
        if not self._zone_of:
            subnets = await self._aws.pages("describe_subnets", "Subnets")
            self._zone_of = {subnet["SubnetId"]: subnet["AvailabilityZone"] for subnet in subnets}
        prices = {}
        for name in names:
            if by_zone := quotes[self._configs[name]["InstanceType"]]:
                zones = (
                    self._zone_of.get(each, each) for each in places(self._configs[name], self._settings)
                )
                quoted = (by_zone[zone] for zone in zones if zone in by_zone)
                prices[name] = next(quoted, statistics.median(by_zone.values()))
        return prices


def resources_of(described: Reply) -> Resources:
    gpu: Reply = next(iter(described.get("GpuInfo", {}).get("Gpus", [])), {})
    cpus, memory_mib = described["VCpuInfo"]["DefaultVCpus"], described["MemoryInfo"]["SizeInMiB"]
    resources = machine_resources(cpus, memory_mib, gpu.get("Count", 0), gpu.get("Name", ""))
    if cores := NEURON_CORES.get(described["InstanceType"]):
        resources |= {"neuron_cores": cores, "accelerator_type:aws-neuron-core": 1}
    return resources
