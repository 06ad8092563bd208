"""What a node type costs: the file's price, else the cloud's, else an estimate from its resources."""

from collections.abc import Mapping
from typing import Final, Literal, NamedTuple

from tidegate.events import NodeType

MICRO: Final = 1_000_000

ACCELERATOR_PRICES: Final = {"GPU": 900_000, "TPU": 1_200_000, "neuron_cores": 350_000}
"""Like the rest below, roughly the large clouds' list prices, in millionths of a dollar per hour."""
CPU_PRICE: Final = 34_000
GIB_PRICE: Final = 5_000
LEAST_PRICE: Final = 10_000
SPOT_PERCENT: Final = 40


class Price(NamedTuple):
    micros: int
    source: Literal["file", "cloud", "estimate"]

    @property
    def per_hour(self) -> float:
        return self.micros / MICRO


def price_of(name: str, node_type: NodeType, cloud_prices: Mapping[str, float]) -> Price:
    if node_type.price_per_hour is not None:
        return Price(round(node_type.price_per_hour * MICRO), "file")
    if name in cloud_prices:
        return Price(round(cloud_prices[name] * MICRO), "cloud")
    has = node_type.resources
    micros = round(has.get("CPU", 0) * CPU_PRICE) + round(has.get("memory", 0) / 2**30 * GIB_PRICE)
    micros += sum(round(has.get(device, 0) * price) for device, price in ACCELERATOR_PRICES.items())
    return Price(max(micros, LEAST_PRICE) * (SPOT_PERCENT if node_type.spot else 100) // 100, "estimate")


def has_accelerator(node_type: NodeType) -> bool:
    return any(node_type.resources.get(device, 0) > 0 for device in ACCELERATOR_PRICES)
