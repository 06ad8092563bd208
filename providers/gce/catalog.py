"""What GCE's machine types have, and what they cost."""

import re
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

from tidegate.events import Resources
from tidegate.providers.base import ProviderError
from tidegate.providers.calls import results
from tidegate.providers.cloud import LIST_PRICE_TTL_S, NodeConfig, machine_resources
from tidegate.providers.gce.api import Google
from tidegate.providers.gce.request import instance_body, is_spot, last_part
from tidegate.providers.spec import ClusterSpec

COMPUTE_SKUS: Final = "services/6F81-5844-456A/skus"
SKU_FIELDS: Final = "nextPageToken,skus(description,category/usageType,serviceRegions,pricingInfo)"
SKU: Final = re.compile(
    r"(?:Spot )?(?:Preemptible )?(?P<name>.+?) (?P<unit>Core|Ram|GPU)"
    r"(?: attached to (?:Spot )?Preemptible VMs)? running in .*"
)
FILLERS: Final = frozenset({"nvidia", "tesla", "instance", "predefined", "amd", "arm"})
FAMILY_WORDS: Final = {"c2": "compute optimized", "m1": "memory optimized", "m3": "m3 memory optimized"}
"""Where the price list does not call a family by its name alone."""


class Item(NamedTuple):
    """Something that is billed by the hour: a core, a GiB or a GPU of some kind."""

    words: frozenset[str]
    unit: str
    spot: bool


class Hardware(NamedTuple):
    machine_type: str
    cpus: int
    memory_mib: int
    shared_cpu: bool
    gpus: Counter[str]


class Catalog:
    def __init__(self, google: Google, spec: ClusterSpec, zone: str) -> None:
        self._google = google
        self._zone = zone
        self._configs = {name: worker.node_config for name, worker in spec.workers.items()}
        self._prices: dict[str, float] = {}
        self._prices_until = 0.0

    async def resources(self) -> dict[str, Resources]:
        return {
            name: machine_resources(has.cpus, has.memory_mib, has.gpus.total(), _gpu_name(has.gpus))
            for name, has in (await self._hardware()).items()
        }

    async def prices(self) -> Mapping[str, float]:
        """GCE changes its spot prices once a day at most, so they keep as long as the others."""
        if time.monotonic() >= self._prices_until:
            try:
                rates = await self._rates()
            except ProviderError as error:
                if error.kind != "auth":
                    raise
                return {}
            hardware = await self._hardware()
            prices = {
                name: _price(has, is_spot(self._configs[name]), rates) for name, has in hardware.items()
            }
            self._prices = {name: price for name, price in prices.items() if price}
            self._prices_until = time.monotonic() + LIST_PRICE_TTL_S
        return self._prices

    async def _hardware(self) -> dict[str, Hardware]:
        found = await results(map(self._hardware_of, self._configs.values()))
        return {name: has for name, has in zip(self._configs, found, strict=True) if has}

    async def _hardware_of(self, config: NodeConfig) -> Hardware | None:
        if not (name := last_part(config.get("machineType", ""))):
            return None
        vm = await self._google.parse(instance_body(config, self._zone, {}))
        try:
            machine = await self._google.call("MachineTypes", "get", machine_type=name)
        except ProviderError as error:
            if error.kind != "bad_config":
                raise
            return None
        built_in = {
            each.guest_accelerator_type: each.guest_accelerator_count for each in machine.accelerators
        }
        added = {last_part(each.accelerator_type): each.accelerator_count for each in vm.guest_accelerators}
        gpus = Counter({kind: n for kind, n in (added | built_in).items() if kind.startswith("nvidia") and n})
        return Hardware(name, machine.guest_cpus, machine.memory_mb, machine.is_shared_cpu, gpus)

    async def _rates(self) -> dict[Item, float]:
        rates: dict[Item, float] = {}
        token = None
        while token != "":
            more, token = await self._google.billing(
                COMPUTE_SKUS, self._read, fields=SKU_FIELDS, pageToken=token
            )
            rates |= more
        return rates

    def _read(self, page: Any) -> tuple[dict[Item, float], str]:
        region, rates = self._zone.rpartition("-")[0], {}
        for sku in page.get("skus", []):
            usage, match = sku["category"]["usageType"], SKU.fullmatch(sku["description"])
            if match and usage in ("OnDemand", "Preemptible") and region in sku.get("serviceRegions", ()):
                for tier in sku["pricingInfo"][0]["pricingExpression"].get("tieredRates", ()):
                    dollars = int(tier["unitPrice"].get("units", 0)) + tier["unitPrice"].get("nanos", 0) / 1e9
                    rates[Item(_words(match["name"]), match["unit"], usage == "Preemptible")] = dollars
        return rates, page.get("nextPageToken", "")


def _price(has: Hardware, spot: bool, rates: Mapping[Item, float]) -> float | None:
    """The sum of its parts, if the price list has them all."""
    family = has.machine_type.partition("-")[0]
    custom = " custom" if "-custom-" in has.machine_type else ""
    words = _words(FAMILY_WORDS.get(family, family) + custom)
    amounts = {Item(words, "Core", spot): has.cpus, Item(words, "Ram", spot): has.memory_mib / 1024}
    amounts |= {Item(_words(kind), "GPU", spot): count for kind, count in has.gpus.items()}
    if has.shared_cpu or not all(map(rates.get, amounts)):
        return None
    return round(sum(rates[item] * amount for item, amount in amounts.items()), 6)


def _words(name: str) -> frozenset[str]:
    """Equal for `nvidia-h100-mega-80gb` and `Nvidia H100 80GB Mega`, or `n2d` and `N2D AMD Instance`."""
    return frozenset(re.split("[ -]", name.lower())) - FILLERS


def _gpu_name(gpus: Counter[str]) -> str:
    """As a raylet names it: `T4` for `nvidia-tesla-t4`, `A100` for `nvidia-a100-80gb`."""
    return next((word.upper() for kind in gpus for word in kind.split("-") if word not in FILLERS), "")
