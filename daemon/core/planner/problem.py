"""What the planner is asked, and what it answers. Prices are in millionths of a dollar per hour."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from tidegate.daemon.core.shapes import Amounts, Shape
from tidegate.events import Bundles, Cause, Gang, Labels, Rival, Waiting


class Offer(Struct, frozen=True, kw_only=True):
    """A node type, as it can be bought now."""

    name: str
    size: Amounts
    labels: Labels
    price: int
    cost: int
    """What the plan minimises: the price, plus any handicap for how such a node empties."""
    priority: int = 0
    accelerator: bool = False
    """Whether the cluster file gives it a GPU, TPU or Neuron core."""
    at_least: int = 0
    """How many are missing from its `min_workers`."""
    at_most: int
    """How many more its `max_workers` allows."""
    group_size: int = 1
    """It is bought in multiples of this."""
    unavailable: str = ""
    """Why it cannot be bought at present, if it cannot."""


class Machine(Struct, frozen=True, kw_only=True, gc=False):
    """A node that is running or starting."""

    id: str
    size: Amounts
    free: Amounts
    """What is neither used nor reserved."""
    labels: Labels
    running: bool = True
    gangs: Collection[str] = ()
    """Placement groups that have a bundle on it already."""
    declined: Collection[str] = ()
    """Keys of shapes that Ray would not place on it, though they seem to fit."""
    reserved: Sequence[tuple[Shape, int]] = ()
    """Already taken out of `free`. It tells which fractions share a device."""


class Problem(Struct, frozen=True, kw_only=True):
    """The demand that has no reservation, and the means to serve it."""

    offers: Sequence[Offer]
    machines: Sequence[Machine] = ()
    """In the order in which their room should be used."""
    tasks: Sequence[Bundles] = ()
    gangs: Sequence[Gang] = ()
    requested: Sequence[Bundles] = ()
    """A floor under the machines' total size, whatever runs on them."""
    max_nodes: int
    """How many more nodes the cluster's `max_workers` allows."""
    max_price: int | None = None
    """How much more `max_price_per_hour` allows."""


class Purchase(Struct, frozen=True, kw_only=True):
    """So many nodes of one type, each holding all of `reserved`."""

    node_type: str
    count: int
    reserved: tuple[Bundles, ...] = ()
    """Tasks and gang bundles. The floor reserves nothing."""
    cause: Cause
    """`demand` only if tasks alone need it, since only those launches are paced."""
    rivals: tuple[Rival, ...] = ()


class Plan(Struct, frozen=True, kw_only=True):
    """Every task and gang bundle of the problem is in exactly one of these."""

    placed: Mapping[str, tuple[Bundles, ...]] = {}
    """By machine id."""
    purchases: Sequence[Purchase] = ()
    """Fullest first, so that a paced prefix of them wastes nothing."""
    blocked: Sequence[Waiting] = ()
